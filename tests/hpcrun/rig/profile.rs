//! Reading a profile as users' scripts do.

use serde_json::Value;

use super::Sandbox;

pub struct Profile<'a> {
    sandbox: &'a Sandbox,
    pub directory: String,
}

/// The value at `pointer`, which must exist. Indexing would give null for a misspelt key.
#[track_caller]
pub fn field<'a>(json: &'a Value, pointer: &str) -> &'a Value {
    let Some(value) = json.pointer(pointer) else { panic!("no {pointer} in {json:#}") };
    value
}

/// The number at `pointer`, which must exist.
#[track_caller]
pub fn number(json: &Value, pointer: &str) -> f64 {
    let Some(number) = field(json, pointer).as_f64() else {
        panic!("{pointer} is no number in {json:#}")
    };
    number
}

/// Sampling noise is allowed four standard errors, and the workload's own overhead two points.
#[track_caller]
pub fn assert_share(what: &str, measured: f64, truth: f64, samples: f64) {
    assert!(samples > 0.0, "{what}: without samples, any share would pass");
    let allowed = 0.02 + 4.0 * (truth * (1.0 - truth) / samples).sqrt();
    assert!(
        (measured - truth).abs() <= allowed,
        "{what}: {measured:.3}, not {truth:.3} ± {allowed:.3}"
    );
}

impl<'a> Profile<'a> {
    pub fn new(sandbox: &'a Sandbox, directory: &str) -> Self {
        Self { sandbox, directory: directory.into() }
    }

    /// The output of `hpcrun-rs VIEW`.
    #[track_caller]
    pub fn show(&self, view: &str) -> String {
        self.sandbox.run(&format!("hpcrun-rs {view} '{}'", self.directory)).stdout
    }

    #[track_caller]
    pub fn json(&self, view: &str) -> Value {
        let json: Value =
            serde_json::from_str(&self.show(&format!("{view} --format json"))).unwrap();
        assert_eq!(json["schema"], 1);
        json
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        self.json("summary")
    }

    /// A number in the summary, such as `/stacks/exact`.
    #[track_caller]
    pub fn number(&self, pointer: &str) -> f64 {
        number(&self.summary(), pointer)
    }

    pub fn warnings(&self) -> Vec<String> {
        serde_json::from_value(self.summary()["warnings"].take()).unwrap()
    }

    #[track_caller]
    pub fn assert_warns(&self, text: &str) {
        let warnings = self.warnings();
        assert_eq!(
            warnings.iter().filter(|warning| warning.contains(text)).count(),
            1,
            "{text} in {warnings:#?}"
        );
    }

    /// The share of the samples whose stacks are `exact`, `recovered`, `uncertain` or `broken`.
    #[track_caller]
    pub fn share_of_stacks(&self, kind: &str) -> f64 {
        self.number(&format!("/stacks/{kind}")) / self.number("/samples")
    }

    #[track_caller]
    pub fn rows(&self, options: &str) -> Vec<Value> {
        serde_json::from_value(self.json(&format!("report -n 0 {options}"))["rows"].take()).unwrap()
    }

    pub fn names(&self, options: &str) -> Vec<String> {
        self.rows(options).iter().map(|row| row["name"].as_str().unwrap().into()).collect()
    }

    /// The `self` or `total` seconds of the rows of this name, of which there must be one.
    #[track_caller]
    pub fn seconds(&self, options: &str, name: &str, column: &str) -> f64 {
        let Some(seconds) = self.seconds_if_listed(options, name, column) else {
            panic!("no row {name} for `{options}` among {:#?}", self.names(options))
        };
        seconds
    }

    /// Like `seconds`, for a row that may be absent from a report that has others.
    #[track_caller]
    pub fn seconds_if_listed(&self, options: &str, name: &str, column: &str) -> Option<f64> {
        let rows = self.rows(options);
        assert!(!rows.is_empty(), "no rows for `{options}`");
        let named = rows.iter().filter(|row| field(row, "/name") == name);
        named.map(|row| number(row, &format!("/{column}"))).reduce(|sum, seconds| sum + seconds)
    }

    /// The sampled stacks, with their seconds. There must be some.
    #[track_caller]
    pub fn stacks(&self, options: &str) -> Vec<(String, f64)> {
        let folded = self.show(&format!("export --format folded {options}"));
        let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        let sampled =
            stacks.filter(|(stack, _)| !stack.ends_with("[kernel]") && *stack != "[unsampled]");
        let sampled: Vec<_> = sampled
            .map(|(stack, micros)| (stack.into(), micros.parse::<u64>().unwrap() as f64 / 1e6))
            .collect();
        assert!(!sampled.is_empty(), "no stacks for `{options}`");
        sampled
    }

    /// The share of the sampled time whose stack, without folding, matches `pattern`.
    pub fn share(&self, pattern: &str) -> f64 {
        let (pattern, stacks) = (regex::Regex::new(pattern).unwrap(), self.stacks("--internals"));
        let matching = stacks.iter().filter(|(stack, _)| pattern.is_match(stack));
        matching.map(|(_, seconds)| seconds).sum::<f64>()
            / stacks.iter().map(|(_, s)| s).sum::<f64>()
    }

    #[track_caller]
    pub fn assert_mostly(&self, pattern: &str, least: f64) {
        let share = self.share(pattern);
        assert!(share >= least, "{pattern}: {share:.3} of {:#?}", self.stacks("--internals"));
    }

    /// Checks that the loader's lazy binding, in a run of `unbound.c`, is under the function that called.
    #[track_caller]
    pub fn assert_binding_has_its_callers(&self) {
        let chain = "^_start(;__libc_start_[^;]*|;libc[^;]*)+;main;repeat;measure";
        self.assert_mostly(&format!("{chain}(;|$)"), self.share(";measure(;|$)") - 1e-9);
        self.assert_mostly(&format!("{chain};(_dl_runtime_resolve|ld-linux)"), 0.8);
        assert_eq!(self.share(";measure;(.*;)?measure"), 0.0);
        assert!(self.share_of_stacks("exact") > 0.98, "{:#?}", self.stacks("--internals"));
    }
}

/// The one row of `report --by loop` that starts at a marked line.
#[track_caller]
pub fn loop_at<'a>(rows: &'a [Value], workload: &str, mark: &str) -> &'a Value {
    let line = super::marked_line(workload, mark);
    let found: Vec<_> = rows.iter().filter(|row| row["first_line"] == line).collect();
    assert_eq!(found.len(), 1, "{mark} in {rows:#?}");
    found[0]
}
