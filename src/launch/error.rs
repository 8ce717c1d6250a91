//! Failures before the program starts, with the exit statuses that `env` and `timeout` use.

pub struct LaunchError {
    pub status: u8,
    pub cause: anyhow::Error,
}

impl LaunchError {
    /// The profiler itself failed, not the program.
    pub const PROFILER_FAILED: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
}

impl<E: Into<anyhow::Error>> From<E> for LaunchError {
    fn from(cause: E) -> Self {
        Self { status: Self::PROFILER_FAILED, cause: cause.into() }
    }
}
