//! Speed-up and efficiency against the number of workers, as an SVG.

use quick_xml::escape::escape;

use crate::analysis::{Scaling, ScalingRun};
use crate::model::inert;
use crate::view::text::scaling::{layout, title};

/// These sizes are in pixels, across and down.
const PANEL: [f64; 2] = [360.0, 260.0];
const MARGIN: [f64; 2] = [64.0, 76.0];
const STYLE: &str = "text{font:13px sans-serif;fill:#222;text-anchor:middle}.left{text-anchor:end}\
.head{font-size:15px;font-weight:bold}path{fill:none;stroke:#e2e2e6}\
.ideal{stroke:#888;stroke-dasharray:5 4}.measured{stroke:#0072b2;stroke-width:2}circle{fill:#0072b2}";
/// The room for one label on the axis of workers.
const LABEL_WIDTH: f64 = 36.0;

/// Where each value is drawn, from 0 to 1, and the values that have a label.
struct Axis {
    place: Box<dyn Fn(f64) -> f64>,
    labels: Vec<(f64, String)>,
}

/// Both axes double at each step, so perfect scaling is a straight line.
fn doubling(values: impl Iterator<Item = f64> + Clone) -> Axis {
    let logarithms = values.map(f64::log2);
    let low = logarithms.clone().fold(f64::MAX, f64::min).floor();
    let high = logarithms.fold(low + 1.0, f64::max).ceil();
    let powers = (low as i32..=high as i32)
        .step_by(((high - low) / 10.0).ceil() as usize)
        .map(|power| 2f64.powi(power));
    Axis {
        place: Box::new(move |value| (value.log2() - low) / (high - low)),
        labels: powers.map(|value| (value, value.to_string())).collect(),
    }
}

fn percentages(values: impl Iterator<Item = f64>) -> Axis {
    let top = (values.fold(1.0, f64::max) * 5.0).ceil() / 5.0;
    let step = (top / 2.0).ceil() / 5.0;
    let labels = (0..=(top / step + 1e-9) as u32).map(|count| f64::from(count) * step);
    Axis {
        place: Box::new(move |value| value / top),
        labels: labels.map(|value| (value, format!("{:.0}%", 100.0 * value))).collect(),
    }
}

fn panel(
    left: f64,
    name: &str,
    steps: &[ScalingRun],
    axis: Axis,
    [measured, ideal]: [&dyn Fn(&ScalingRun) -> f64; 2],
) -> String {
    let ([width, height], top) = (PANEL, MARGIN[1]);
    let [fewest, most] = [0, steps.len() - 1].map(|at| (steps[at].workers as f64).log2());
    let x = |step: &ScalingRun| {
        left + 16.0
            + (width - 32.0) * ((step.workers as f64).log2() - fewest) / (most - fewest).max(1e-9)
    };
    let y = |value: f64| top + height * (1.0 - (axis.place)(value));
    let (middle, bottom) = (left + width / 2.0, top + height);
    let mut parts = vec![
        format!(r#"<text class="head" x="{middle}" y="{}">{name}</text>"#, top - 14.0),
        format!(r#"<text x="{middle}" y="{}">Workers (ranks x threads)</text>"#, bottom + 42.0),
    ];
    for (value, label) in &axis.labels {
        let y = y(*value);
        parts.push(format!(r#"<path d="M{left} {y:.1}h{width}"/><text class="left" x="{}" y="{:.1}">{label}</text>"#, left - 6.0, y + 4.0));
    }
    let mut last_label = f64::MIN;
    for step in steps {
        if x(step) >= last_label + LABEL_WIDTH {
            last_label = x(step);
            parts.push(format!(
                r#"<text x="{last_label:.1}" y="{}">{}</text>"#,
                bottom + 20.0,
                step.workers
            ));
        }
    }
    for (class, value) in [("ideal", ideal), ("measured", measured)] {
        let points: Vec<_> =
            steps.iter().map(|step| format!("{:.1} {:.1}", x(step), y(value(step)))).collect();
        parts.push(format!(r#"<path class="{class}" d="M{}"/>"#, points.join("L")));
    }
    for step in steps {
        let ScalingRun { run, ranks, workers, seconds, speedup, efficiency, .. } = step;
        let facts = format!(
            "{}: {}, {seconds:.3} s, speed-up {speedup:.2}, efficiency {:.0}%",
            run.name,
            layout(*ranks, *workers),
            100.0 * efficiency
        );
        parts.push(format!(
            r#"<circle cx="{:.1}" cy="{:.1}" r="4"><title>{}</title></circle>"#,
            x(step),
            y(measured(step)),
            escape(inert(&facts))
        ));
    }
    parts.join("\n")
}

pub fn scaling_plot(Scaling { load, steps }: &Scaling) -> String {
    let (width, height) = (2.0 * (PANEL[0] + MARGIN[0]) + 24.0, PANEL[1] + MARGIN[1] + 56.0);
    let perfect = |step: &ScalingRun| step.workers as f64 / steps[0].workers as f64;
    let speedups = doubling(steps.iter().flat_map(|step| [step.speedup, perfect(step)]));
    let efficiencies = percentages(steps.iter().map(|step| step.efficiency));
    let heading = format!(
        "{}, against {}. The dashed lines are perfect scaling.",
        title(load),
        steps[0].run.name
    );
    [
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#),
        format!(r#"<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>"#),
        format!(r#"<text x="{}" y="26">{}</text>"#, width / 2.0, escape(inert(&heading))),
        panel(MARGIN[0], "Speed-up", steps, speedups, [&|step| step.speedup, &perfect]),
        panel(2.0 * MARGIN[0] + PANEL[0], "Efficiency", steps, efficiencies, [&|step| step.efficiency, &|_| 1.0]),
        "</svg>\n".into(),
    ]
    .join("\n")
}
