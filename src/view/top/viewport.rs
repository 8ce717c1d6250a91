//! The size and abilities of the terminal.

/// What the terminal has room for, and can show.
#[derive(Clone, Copy, Debug)]
pub struct Viewport {
    pub width: usize,
    pub height: usize,
    pub has_colour: bool,
    pub has_unicode: bool,
}

impl Viewport {
    /// A character whose height or weight shows a value from 0 to 1.
    pub(super) fn level(self, value: f64) -> char {
        let ramp = if self.has_unicode {
            ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
        } else {
            ['_', '.', ':', '-', '=', '+', '*', '#']
        };
        ramp[((value * ramp.len() as f64) as usize).min(ramp.len() - 1)]
    }
}
