//! Numbers as people read them.

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// For a column: with as many decimals as the total makes worthwhile.
pub fn seconds_of(nanos: u64, total: u64) -> String {
    let decimals = match seconds(total) {
        ..10.0 => 3,
        ..1000.0 => 2,
        _ => 1,
    };
    format!("{:.decimals$}", seconds(nanos))
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
