//! Who may read something, so that a copy of it is no more readable than it is.

/// Who may read a file, apart from this user.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Readers {
    #[default]
    Nobody,
    /// The members of the group with this id.
    Group(u32),
    Everyone,
}

impl Readers {
    /// Those who may read both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everyone, narrower) | (narrower, Self::Everyone) => narrower,
            _ if self == other => self,
            _ => Self::Nobody,
        }
    }

    /// Those who may read all of some things.
    pub fn of_all(each: impl IntoIterator<Item = Self>) -> Self {
        each.into_iter().fold(Self::Everyone, Self::and)
    }
}
