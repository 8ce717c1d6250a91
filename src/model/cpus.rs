//! Kinds and sets of CPUs.

use std::fmt;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cpu {
    pub model: String,
    /// The width of its widest vectors.
    pub vector_bits: u32,
}

/// A set of CPUs, as the first and last number of each range, ascending.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus(pub Vec<(u16, u16)>);

impl Cpus {
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|&(first, last)| u32::from(first)..=last.into())
    }

    pub fn count(&self) -> usize {
        self.iter().count()
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|own| other.0.iter().any(|run| run.0 <= own.0 && own.1 <= run.1))
    }
}

/// The numbers must ascend.
impl FromIterator<u32> for Cpus {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let numbers: Vec<_> = numbers.into_iter().map(|number| number as u16).collect();
        Self(numbers.chunk_by(|a, b| b - a == 1).map(|run| (run[0], run[run.len() - 1])).collect())
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        super::ids::ranges(self.iter()).fmt(formatter)
    }
}
