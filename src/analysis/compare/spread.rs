//! Judges a change by the spread between repeated runs: Student's t test, with one variance for both sides.

/// The mean of the runs after, minus that of the runs before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub value: f64,
    /// Half the width of its 95% interval. `None` with one run on each side.
    pub margin: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judgement {
    Within,
    Over,
    /// The spread allows both a rise over the limit and no rise at all, or one under it.
    TooNoisy,
}

/// How the elapsed time has changed. The figures are fractions, so that 0.05 is a rise of 5%.
#[derive(Clone, Copy, Debug)]
pub struct Rise {
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}

/// The 97.5% quantile of Student's distribution. From 5 degrees on, the formula is within 0.5%.
fn quantile(degrees: usize) -> f64 {
    let formula = 1.96 + 2.4 / degrees as f64 + 3.0 / (degrees * degrees) as f64;
    [12.706, 4.303, 3.182, 2.776].get(degrees - 1).copied().unwrap_or(formula)
}

impl Difference {
    pub fn between(sides: [&[f64]; 2]) -> Self {
        let counts = sides.map(|side| side.len() as f64);
        let means = [0, 1].map(|at| sides[at].iter().sum::<f64>() / counts[at]);
        let squares: f64 = [0, 1]
            .iter()
            .flat_map(|&at| sides[at].iter().map(move |own| (own - means[at]).powi(2)))
            .sum();
        let degrees = Some(sides[0].len() + sides[1].len() - 2).filter(|&own| own > 0);
        let margin = |degrees| {
            quantile(degrees)
                * (squares / degrees as f64 * (1.0 / counts[0] + 1.0 / counts[1])).sqrt()
        };
        Self { value: means[1] - means[0], margin: degrees.map(margin) }
    }

    pub fn is_beyond_spread(self) -> bool {
        self.margin.is_none_or(|margin| self.value.abs() > margin)
    }
}

impl Rise {
    /// Noise grows with the length of a run, so the test is on logarithms.
    pub fn of(nanos: [&[u64]; 2]) -> Self {
        let logarithms =
            nanos.map(|side| Vec::from_iter(side.iter().map(|&own| (own.max(1) as f64).ln())));
        let Difference { value, margin } = Difference::between([&logarithms[0], &logarithms[1]]);
        Self {
            value: value.exp_m1(),
            interval: margin.map(|own| [value - own, value + own].map(f64::exp_m1)),
        }
    }

    /// It is over the `limit` if its estimate is, and the spread rules out that there is no rise.
    pub fn judge(self, limit: f64) -> Judgement {
        match self.interval.unwrap_or([self.value; 2]) {
            [low, _] if self.value > limit && low > 0.0 => Judgement::Over,
            [_, high] if high <= limit => Judgement::Within,
            _ => Judgement::TooNoisy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each judgement comes, of 2,000 pairs of three runs with this noise and this true rise.
    fn shares(noise: f64, rise: f64) -> [f64; 3] {
        let (mut drawn, mut counts) = (0u64, [0.0; 3]);
        let mut run = |factor: f64| {
            let mut uniform = || {
                drawn += 1;
                xxhash_rust::xxh3::xxh3_64(&drawn.to_le_bytes()) as f64 / u64::MAX as f64
            };
            (1e9 * factor * (1.0 + noise * ((0..12).map(|_| uniform()).sum::<f64>() - 6.0))) as u64
        };
        for _ in 0..2000 {
            let sides = [1.0, 1.0 + rise].map(|factor| [factor; 3].map(&mut run));
            counts[Rise::of([&sides[0], &sides[1]]).judge(0.05) as usize] += 1.0 / 2000.0;
        }
        counts
    }

    #[test]
    fn equal_runs_seldom_fail_at_any_noise_and_a_slowdown_never_passes() {
        for noise in [0.005, 0.03, 0.1] {
            assert!(shares(noise, 0.0)[Judgement::Over as usize] < 0.035, "{noise}");
            assert!(shares(noise, 0.2)[Judgement::Within as usize] < 0.002, "{noise}");
        }
        assert!(shares(0.005, 0.0)[Judgement::Within as usize] > 0.999);
        assert!(shares(0.03, 0.2)[Judgement::Over as usize] > 0.99);
    }

    #[test]
    fn the_interval_is_that_of_the_tables() {
        let Difference { value, margin } =
            Difference::between([&[1.0, 2.0, 3.0], &[4.0, 5.0, 6.0]]);
        assert!(value == 3.0 && (margin.unwrap() - 2.267).abs() < 0.001);
        assert!(
            (quantile(5) / 2.571 - 1.0).abs() < 0.005 && (quantile(30) / 2.042 - 1.0).abs() < 0.005
        );
        assert_eq!(Rise::of([&[100], &[106]]).judge(0.05), Judgement::Over);
    }
}
