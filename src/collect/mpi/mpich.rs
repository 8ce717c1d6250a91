//! The objects of MPICH 4 and 5 with its device `ch4`, under its own ABI or the standard one.
//!
//! A handle of MPICH's own is an index into a pool of objects, and each object begins with its handle, which
//! confirms every lookup. The library exports no variables, so the pools are found by their shape. Under the
//! standard ABI, a handle is a small constant or the object's address.

use std::ops::Range;
use std::sync::OnceLock;

use hpcrun_unwinder::LiveMemory;

use super::objects::{Block, Membership, Objects, Request};

/// The kinds of object, which a handle has in bits 26 to 29.
const COMMUNICATOR: u32 = 1;
const GROUP: u32 = 2;
const DATATYPE: u32 = 3;
const REQUEST: u32 = 0xb;
/// The handles of the world, in MPICH's ABI and in the standard one. `MPI_COMM_SELF` is the next.
const WORLD: u32 = 0x4400_0000;
const STANDARD_WORLD: u64 = 0x101;
/// The standard's predefined handles are below this.
const STANDARD_CONSTANTS: u64 = 0x1000;
/// The kinds of request.
const PERSISTENT_SEND: u32 = 3;
/// At most so many bytes of variables are searched.
const SEARCHED_BYTES: u64 = 16 << 20;
/// The size of MPICH 4's map of ranks, and the modes that the world, one rank alone and no map have.
const MAP_BYTES: usize = 40;
const IDENTITY: u32 = 1;
const SHIFTED: u32 = 3;
const NO_MAP: u32 = 11;

/// Where the library has its variables: those that start with a value, and those that start as zeros.
#[derive(Clone, Debug, Default)]
pub struct Sections {
    pub data: Range<u64>,
    pub zeros: Range<u64>,
}

/// The first objects of a kind are in an array, and later ones in blocks on the heap.
#[derive(Clone, Copy)]
struct Pool {
    kind: u32,
    object_bytes: u64,
    array: u64,
    /// Where the address of the list of blocks is kept.
    blocks: u64,
}

/// How a communicator turns its ranks into world ranks. The numbers are offsets.
#[derive(Clone, Copy)]
enum Ranks {
    /// MPICH 4 has a map in the communicator, and its size and own rank elsewhere.
    Map { map: usize, members: usize },
    /// MPICH 5 has a pointer to a group, and after it whether it joins two groups.
    Group(usize),
}

pub struct Mpich {
    is_standard: bool,
    sections: Sections,
    pools: Vec<Pool>,
    /// These are set up at run time among the zeros, and only few programs need them.
    request_pools: OnceLock<Vec<Pool>>,
    /// The world's address, and the size of a communicator.
    world_object: (u64, u64),
    world: Membership,
    ranks: Ranks,
}

fn kind_of(handle: u32) -> u32 {
    handle >> 26 & 0xf
}

fn read_all(memory: &dyn LiveMemory, addresses: &Range<u64>) -> Option<Block> {
    let length = addresses.end.checked_sub(addresses.start)?.min(SEARCHED_BYTES);
    Block::read(memory, addresses.start, length as usize)
}

/// A pool has its kind and its objects' size, and 48 bytes in, the address of its array or 0.
fn pools_in(memory: &dyn LiveMemory, addresses: &Range<u64>, arrays: &Range<u64>) -> Vec<Pool> {
    let Some(all) = read_all(memory, addresses) else { return Vec::new() };
    let pool = |at: usize| {
        let array = all.word(at + 48).filter(|array| *array == 0 || arrays.contains(array))?;
        [at + 36, at + 40].into_iter().find_map(|kind_at| {
            let (kind, object_bytes) = (all.int(kind_at)?, all.int(kind_at + 4)?.into());
            let blocks = addresses.start + at as u64 + 16;
            ([COMMUNICATOR, DATATYPE, REQUEST].contains(&kind)
                && (64..1 << 16).contains(&object_bytes))
            .then_some(Pool { kind, object_bytes, array, blocks })
        })
    };
    all.offsets(8).filter_map(pool).collect()
}

impl Pool {
    fn address_of(self, memory: &dyn LiveMemory, handle: u32) -> Option<u64> {
        let (block, index) = (u64::from(handle >> 12 & 0x1fff), u64::from(handle & 0xfff));
        let first = match handle >> 30 {
            2 => self.array,
            3 => memory.word(memory.word(self.blocks)?.checked_add(8 * block)?)?,
            _ => return None,
        };
        first.checked_add(index * self.object_bytes)
    }
}

/// The object at `address`, if it is of this kind and in use. A count of references follows its handle.
fn live_object(memory: &dyn LiveMemory, address: u64, kind: u32, bytes: u64) -> Option<Block> {
    let object = Block::read(memory, address, bytes as usize)?;
    let (handle, references) = (object.int(0)?, object.int(4)? as i32);
    (kind_of(handle) == kind && (references > 0 || handle >> 30 == 1)).then_some(object)
}

impl Ranks {
    fn group(memory: &dyn LiveMemory, communicator: &Block, at: usize) -> Option<Block> {
        let joins_two = communicator.int(at + 8)? != 0;
        live_object(memory, communicator.word(at).filter(|_| !joins_two)?, GROUP, 40)
    }

    fn membership(self, memory: &dyn LiveMemory, communicator: &Block) -> Option<Membership> {
        let read =
            |own: &Block, at| Some(Membership { size: own.int(at)?, rank: own.int(at + 4)? });
        match self {
            Self::Map { members, .. } => read(communicator, members),
            Self::Group(at) => read(&Self::group(memory, communicator, at)?, 8),
        }
    }

    fn world_rank(self, memory: &dyn LiveMemory, communicator: &Block, rank: u32) -> Option<u32> {
        let entry = |table: u64, width: u64| {
            Block::read(memory, table.checked_add(width * u64::from(rank))?, width as usize)
        };
        let (own, rank) = (communicator, i64::from(rank));
        let world_rank = match self {
            Self::Map { map, .. } => {
                let int = |index: usize| Some(i64::from(own.int(map + 4 * index)? as i32));
                let (offset, stride, block) = (int(3)?, int(4)?, int(5)?);
                // Each mode but the last has a twin for communicators of one group.
                match int(0)? / 2 {
                    _ if rank >= int(2)? || int(1)? > 0 => return None,
                    0 => rank,
                    1 => rank + offset,
                    2 => rank * stride + offset,
                    3 => rank.checked_div(block)? * (stride - block) + rank + offset,
                    4 => entry(own.word(map + 32)?, 4)?.int(0)?.into(),
                    _ => return None,
                }
            }
            Self::Group(at) => {
                let group =
                    Self::group(memory, own, at).filter(|own| own.int(8) > Some(rank as u32))?;
                let (first, stride) = (group.word(24)?, group.word(32)? as i64);
                match group.int(16)? as u8 {
                    0 => (first as i64).checked_add(rank.checked_mul(stride)?)?,
                    _ => entry(first, 8)?.word(0)? as i64,
                }
            }
        };
        world_rank.try_into().ok()
    }

    /// The first layout by which the world and `MPI_COMM_SELF` both lead to this process's `rank`.
    fn find(memory: &dyn LiveMemory, world: &Block, alone: &Block, rank: u32) -> Option<Self> {
        let maps = world.offsets(8).filter(|&at| {
            world.has_ints(at, &[IDENTITY, 0]) && alone.has_ints(at, &[SHIFTED, 0, 1, rank])
        });
        let maps = maps.filter_map(|map| {
            let size = world.int(map + 8)?;
            let is_it =
                |&at: &usize| world.has_ints(at, &[size, rank]) && alone.has_ints(at, &[1, 0]);
            Some(Self::Map { map, members: world.offsets(4).skip(2).find(is_it)? })
        });
        maps.chain(world.offsets(8).take(32).map(Self::Group)).find(|ranks| {
            ranks.membership(memory, alone) == Some(Membership { size: 1, rank: 0 })
                && ranks.membership(memory, world).is_some_and(|own| own.rank == rank)
                && ranks.world_rank(memory, alone, 0) == Some(rank)
                && ranks.world_rank(memory, world, rank) == Some(rank)
        })
    }
}

/// The size of one of the standard ABI's predefined datatypes, on 64-bit Linux.
fn standard_size(datatype: u64) -> Option<u64> {
    Some(match datatype {
        // The datatypes of a fixed size have its logarithm in their handle.
        0x240..0x280 | 0x2c0..0x300 => 1 << (datatype >> 3 & 7),
        0x207 | 0x21e | 0x238 | 0x239 => 1,
        0x208 | 0x20c => 2,
        0x209 | 0x20d | 0x210 | 0x218..=0x21a | 0x23c => 4,
        0x22c => 6,
        0x201..=0x203 | 0x20a | 0x20b | 0x20e | 0x20f | 0x212..=0x214 | 0x21b | 0x21c => 8,
        0x228 | 0x22b | 0x230 | 0x232 => 8,
        0x229 | 0x22a => 12,
        0x216 | 0x217 | 0x21d | 0x220 | 0x231 => 16,
        0x22d => 20,
        0x224 | 0x225 => 32,
        _ => return None,
    })
}

/// The size of one of MPICH's own predefined datatypes.
fn built_in_size(datatype: u32) -> Option<u64> {
    // The pairs such as `MPI_DOUBLE_INT` have no size in their handles.
    let pair = [8, 12, 12, 6, 20].get(datatype.wrapping_sub(0x8c00_0000) as usize).copied();
    let is_built_in = datatype >> 30 == 1 && kind_of(datatype) == DATATYPE;
    pair.or(is_built_in.then_some((datatype >> 8 & 0xff).into()))
}

impl Mpich {
    /// `None` before `MPI_Init`, and for a layout that is not as expected. `rank` is this process's.
    pub fn confirm(
        memory: &dyn LiveMemory,
        sections: &Sections,
        is_standard: bool,
        rank: u32,
    ) -> Option<Self> {
        let Sections { data, zeros } = sections;
        let pools = pools_in(memory, data, &(data.start..zeros.end));
        pools.iter().filter(|pool| pool.kind == COMMUNICATOR).find_map(|pool| {
            // The predefined communicators are in an array of their own, beside the pool's.
            let (bytes, reach) = (pool.object_bytes, 16 * pool.object_bytes);
            let near = pool.array.saturating_sub(reach).max(data.start)..pool.array + reach;
            let all = read_all(memory, &near)?;
            let is_world = |&at: &usize| {
                all.int(at) == Some(WORLD) && all.int(at + bytes as usize) == Some(WORLD + 1)
            };
            let address = near.start + all.offsets(8).find(is_world)? as u64;
            let [world, alone] =
                [address, address + bytes].map(|own| live_object(memory, own, COMMUNICATOR, bytes));
            let (world, alone) = world.zip(alone)?;
            let ranks = Ranks::find(memory, &world, &alone, rank)?;
            Some(Self {
                is_standard,
                sections: sections.clone(),
                pools: pools.clone(),
                request_pools: OnceLock::new(),
                world_object: (address, bytes),
                world: ranks.membership(memory, &world)?,
                ranks,
            })
        })
    }

    fn in_pool(
        &self,
        memory: &dyn LiveMemory,
        handle: u32,
        kind: u32,
        bytes: u64,
    ) -> Option<Block> {
        let Sections { data, zeros } = &self.sections;
        let pools = match kind {
            REQUEST => {
                self.request_pools.get_or_init(|| pools_in(memory, zeros, &(data.start..zeros.end)))
            }
            _ => &self.pools,
        };
        pools.iter().filter(|pool| pool.kind == kind).find_map(|pool| {
            let object = live_object(memory, pool.address_of(memory, handle)?, kind, bytes)?;
            (object.int(0) == Some(handle)).then_some(object)
        })
    }

    /// The first `bytes` of the object behind one of the program's handles.
    fn object(&self, memory: &dyn LiveMemory, handle: u64, kind: u32, bytes: u64) -> Option<Block> {
        match self.is_standard {
            true if handle < STANDARD_CONSTANTS => None,
            true => live_object(memory, handle, kind, bytes),
            false => self.in_pool(memory, handle as u32, kind, bytes),
        }
    }

    fn communicator(&self, memory: &dyn LiveMemory, handle: u64) -> Option<Block> {
        let (world, bytes) = self.world_object;
        match handle.checked_sub(self.world().0) {
            Some(index @ 0..=1) => live_object(memory, world + index * bytes, COMMUNICATOR, bytes),
            _ => self.object(memory, handle, COMMUNICATOR, bytes),
        }
    }

    /// The map is trusted only if it takes this process to its own world rank. One that joins two groups cannot.
    fn checked_rank(
        &self,
        memory: &dyn LiveMemory,
        communicator: &Block,
        rank: u32,
    ) -> Option<u32> {
        let joins_two = matches!(self.ranks, Ranks::Map { map, .. } if communicator.int(map + MAP_BYTES) != Some(NO_MAP));
        let world_rank = |rank| self.ranks.world_rank(memory, communicator, rank);
        let own = self.ranks.membership(memory, communicator)?.rank;
        (joins_two || world_rank(own)? == self.world.rank).then_some(())?;
        world_rank(rank).filter(|&rank| rank < self.world.size)
    }

    /// The arguments of `MPI_Send_init`, if they are at this offset of a `request`: the way of sending, the
    /// buffer, the count, the rank, the tag, the context and the datatype.
    fn send_at(
        &self,
        memory: &dyn LiveMemory,
        (request, at): (&Block, usize),
        communicator: &Block,
    ) -> Option<Request> {
        let (count, rank, datatype) =
            (request.word(at + 16)?, request.int(at + 24)?, request.int(at + 36)?);
        ((1..=3).contains(&request.int(at)?) && kind_of(datatype) == DATATYPE).then_some(())?;
        let derived = || self.in_pool(memory, datatype, DATATYPE, 16)?.word(8);
        let bytes = count.checked_mul(built_in_size(datatype).or_else(derived)?)?;
        Some(match rank as i32 {
            ..0 => Request::Other,
            _ => Request::Send { bytes, to: self.checked_rank(memory, communicator, rank)? },
        })
    }
}

impl Objects for Mpich {
    fn world(&self) -> (u64, Membership) {
        (if self.is_standard { STANDARD_WORLD } else { WORLD.into() }, self.world)
    }

    fn fixed_size(&self, datatype: u64) -> Option<u64> {
        if self.is_standard { standard_size(datatype) } else { built_in_size(datatype as u32) }
    }

    fn type_size(&self, memory: &dyn LiveMemory, datatype: u64) -> Option<u64> {
        self.object(memory, datatype, DATATYPE, 16)?.word(8)
    }

    fn membership(&self, memory: &dyn LiveMemory, communicator: u64) -> Option<Membership> {
        self.ranks.membership(memory, &self.communicator(memory, communicator)?)
    }

    fn world_rank(&self, memory: &dyn LiveMemory, communicator: u64, rank: u32) -> Option<u32> {
        self.checked_rank(memory, &self.communicator(memory, communicator)?, rank)
    }

    fn request(&self, memory: &dyn LiveMemory, request: u64) -> Option<Request> {
        let request = self.object(memory, request, REQUEST, 512)?;
        if request.int(8)? != PERSISTENT_SEND {
            return Some(Request::Other);
        }
        let communicator = [32, 40].into_iter().find_map(|at| {
            live_object(memory, request.word(at)?, COMMUNICATOR, self.world_object.1)
        })?;
        request.offsets(8).find_map(|at| self.send_at(memory, (&request, at), &communicator))
    }
}
