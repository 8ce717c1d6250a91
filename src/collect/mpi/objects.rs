//! What can be asked about MPI's objects, whichever implementation has made them.

use hpcrun_unwinder::LiveMemory;

/// The partner of a persistent request that sends nothing.
pub const NOT_SENT: u64 = u64::MAX;

/// The numbers without a name are handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    TypeSize(u64),
    /// The world rank of a communicator's rank.
    Partner(u64, u32),
    Members(u64),
    OwnRank(u64),
    RequestPartner(u64),
    RequestBytes(u64),
    /// The sum of `length` counts of `width` bytes each.
    Sum {
        address: u64,
        length: u64,
        width: u64,
    },
    Handle {
        address: u64,
        width: u64,
    },
}

/// A query with its answer.
pub type Fact = (Query, u64);

/// A communicator's size, and this process's rank in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Membership {
    pub size: u32,
    pub rank: u32,
}

pub enum Request {
    Send { bytes: u64, to: u32 },
    Other,
}

/// An implementation whose layout has been confirmed. A handle that leads to no live object gives `None`.
pub trait Objects: Send + Sync {
    fn world(&self) -> (u64, Membership);
    /// The size of a predefined datatype.
    fn fixed_size(&self, datatype: u64) -> Option<u64>;
    fn type_size(&self, memory: &dyn LiveMemory, datatype: u64) -> Option<u64>;
    fn membership(&self, memory: &dyn LiveMemory, communicator: u64) -> Option<Membership>;
    fn world_rank(&self, memory: &dyn LiveMemory, communicator: u64, rank: u32) -> Option<u32>;
    fn request(&self, memory: &dyn LiveMemory, request: u64) -> Option<Request>;
}

impl Query {
    /// The answer, if it never changes and so needs no reading.
    pub fn fixed_answer(self, objects: &dyn Objects) -> Option<u64> {
        let (world, Membership { size, rank }) = objects.world();
        match self {
            Self::TypeSize(datatype) => objects.fixed_size(datatype),
            Self::Partner(own, partner) if own == world && partner < size => Some(partner.into()),
            Self::Members(own) if own == world => Some(size.into()),
            Self::OwnRank(own) if own == world => Some(rank.into()),
            _ => None,
        }
    }

    /// The answer, if it lies in one of the call's own arrays.
    pub fn read_array(self, memory: &dyn LiveMemory) -> Option<u64> {
        let (address, length, width) = match self {
            Self::Sum { address, length, width } => (address, length, width),
            Self::Handle { address, width } => (address, 1, width),
            _ => return None,
        };
        let block = Block::read(memory, address, (length * width) as usize)?;
        let entry = |index| match (width, (index * width) as usize) {
            (4, at) => block.int(at).map(u64::from),
            (_, at) => block.word(at),
        };
        (0..length).try_fold(0u64, |sum, index| sum.checked_add(entry(index)?))
    }

    pub fn read(self, objects: &dyn Objects, memory: &dyn LiveMemory) -> Option<u64> {
        match self {
            Self::TypeSize(datatype) => objects.type_size(memory, datatype),
            Self::Partner(own, rank) => objects.world_rank(memory, own, rank).map(u64::from),
            Self::Members(own) => Some(objects.membership(memory, own)?.size.into()),
            Self::OwnRank(own) => Some(objects.membership(memory, own)?.rank.into()),
            Self::RequestPartner(own) | Self::RequestBytes(own) => {
                Some(match (objects.request(memory, own)?, self) {
                    (Request::Send { to, .. }, Self::RequestPartner(_)) => to.into(),
                    (Request::Send { bytes, .. }, _) => bytes,
                    (Request::Other, _) => NOT_SENT,
                })
            }
            Self::Sum { .. } | Self::Handle { .. } => self.read_array(memory),
        }
    }
}

/// A copy of some of a process's memory, to look for fields in.
pub struct Block(Vec<u8>);

impl Block {
    /// It is shorter than `length` if it runs into the end of a mapping.
    pub fn read(memory: &dyn LiveMemory, address: u64, length: usize) -> Option<Self> {
        let mut bytes = vec![0; length];
        let filled = memory.read(address, &mut bytes);
        bytes.truncate(filled);
        (filled > 0 || length == 0).then_some(Self(bytes))
    }

    pub fn int(&self, at: usize) -> Option<u32> {
        self.0.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
    }

    pub fn word(&self, at: usize) -> Option<u64> {
        self.0.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn has_ints(&self, at: usize, wanted: &[u32]) -> bool {
        wanted.iter().enumerate().all(|(index, &own)| self.int(at + 4 * index) == Some(own))
    }

    /// The offsets at which a field with this alignment can be.
    pub fn offsets(&self, alignment: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        (0..self.0.len()).step_by(alignment)
    }
}
