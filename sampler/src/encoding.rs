//! The numbers by which the kernel knows an event.

/// What the kernel is asked to count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoding {
    /// `perf_event_attr.type`.
    pub kind: u32,
    /// `perf_event_attr.config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub skips_user: bool,
    pub counts_kernel: bool,
    /// The CPUs that can count it, unless all can.
    pub cpus: Option<Vec<u32>>,
}

impl Encoding {
    pub fn of(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0], ..Self::default() }
    }

    pub fn runs_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn is_software(&self) -> bool {
        self.kind == perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE
    }
}
