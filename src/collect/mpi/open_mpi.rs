//! The objects of Open MPI 4 and 5. A handle is an object's address, and the predefined objects have symbols.
//!
//! ```text
//! communicator: ..., local group, remote group, ...
//! group:        header, size, own rank, Fortran's index, processes, flags
//! process:      ..., job, world rank, ...
//! ```

use hpcrun_unwinder::LiveMemory;
use rustc_hash::FxHashMap;

use super::objects::{Block, Membership, Objects, Request};

/// Every field that matters lies within so many bytes of its object's start.
const OBJECT_BYTES: usize = 512;
const REQUEST_BYTES: usize = 1024;
/// The kinds of a point-to-point request.
const SEND: u32 = 1;
const RECEIVE: u32 = 2;

/// The addresses of the library's variables, by name.
pub type Variables = FxHashMap<String, u64>;

pub struct OpenMpi {
    world: (u64, Membership),
    alone: u64,
    fixed_sizes: FxHashMap<u64, u64>,
    /// The classes that live datatypes and communicators point to.
    classes: [u64; 2],
    size_at: usize,
    /// The offset of the local group in a communicator.
    groups_at: usize,
    /// The offset of the size in a group.
    members_at: usize,
    /// The offset of the name in a process, and the world's job in such names.
    name: (usize, u32),
}

struct Group {
    membership: Membership,
    processes: u64,
}

impl Group {
    fn read(memory: &dyn LiveMemory, address: u64, at: usize) -> Option<Self> {
        let group = Block::read(memory, address.checked_add(at as u64)?, 24)?;
        let membership = Membership { size: group.int(0)?, rank: group.int(4)? };
        Some(Self { membership, processes: group.word(16)? })
    }

    fn process(&self, memory: &dyn LiveMemory, rank: u32) -> Option<u64> {
        let address = self.processes.checked_add(8 * u64::from(rank))?;
        (rank < self.membership.size).then(|| memory.word(address))?
    }
}

/// The job and the world rank of a group's entry. A process that has not been talked to yet has no object, and
/// its entry is odd and holds its name.
fn name_of(memory: &dyn LiveMemory, process: u64, at: usize) -> Option<(u32, u32)> {
    if process & 1 == 1 {
        let job = process as u32;
        return Some((job & 0xffff_0000 | (job & 0xffff) >> 1, (process >> 32) as u32));
    }
    memory.word(process.checked_add(at as u64)?).map(|name| (name as u32, (name >> 32) as u32))
}

impl OpenMpi {
    /// `None` before `MPI_Init`, and for a layout that is not as expected. `rank` is this process's.
    pub fn confirm(memory: &dyn LiveMemory, variables: &Variables, rank: u32) -> Option<Self> {
        let find = |name: &str| variables.get(&format!("ompi_{name}")).copied();
        let object = |name| Block::read(memory, find(name)?, OBJECT_BYTES);
        let (world, alone) = (object("mpi_comm_world")?, object("mpi_comm_self")?);
        let is_pair =
            |own: &Block, at| own.word(at) == own.word(at + 8) && own.word(at) > Some(0xffff);
        let pairs = world.offsets(8).filter(|&at| is_pair(&world, at) && is_pair(&alone, at));
        let mut layouts = pairs.flat_map(|at| (16..80).step_by(8).map(move |size| (at, size)));
        let (groups_at, members_at, group) = layouts.find_map(|(at, members_at)| {
            let [all, one] =
                [&world, &alone].map(|own| Group::read(memory, own.word(at)?, members_at));
            let (all, one) = all.zip(one)?;
            let is_it = one.membership == Membership { size: 1, rank: 0 }
                && all.membership.rank == rank
                && all.process(memory, rank)? == one.process(memory, 0)?;
            is_it.then_some((at, members_at, all))
        })?;
        let last = group.membership.size - 1;
        let name = (16..160).step_by(8).find_map(|at| {
            let name = |rank| name_of(memory, group.process(memory, rank)?, at);
            let job = name(rank)?.0;
            [0, rank, last].iter().all(|&own| name(own) == Some((job, own))).then_some((at, job))
        })?;

        let known = [("mpi_char", 1), ("mpi_int", 4), ("mpi_double", 8)];
        let known = known.map(|(name, size)| object(name).zip(Some(size)));
        let size_at = world.offsets(8).find(|&at| {
            known.iter().all(|own| own.as_ref().is_some_and(|own| own.0.word(at) == Some(own.1)))
        })?;
        // Only a datatype is ever looked up among these.
        let predefined = variables.iter().filter(|own| own.0.starts_with("ompi_mpi_"));
        let sizes = predefined.filter_map(|(_, &at)| Some((at, memory.word(at + size_at as u64)?)));
        Some(Self {
            world: (find("mpi_comm_world")?, group.membership),
            alone: find("mpi_comm_self")?,
            fixed_sizes: sizes.collect(),
            classes: [find("datatype_t_class")?, find("communicator_t_class")?],
            size_at,
            groups_at,
            members_at,
            name,
        })
    }

    /// The group whose ranks a send names.
    fn remote_group(&self, memory: &dyn LiveMemory, communicator: u64) -> Option<Group> {
        let object = Block::read(memory, communicator, self.groups_at + 16)?;
        let is_predefined = [self.world.0, self.alone].contains(&communicator);
        (is_predefined || is_of_class(&object, self.classes[1])).then_some(())?;
        Group::read(memory, object.word(self.groups_at + 8)?, self.members_at)
    }

    fn world_rank_of(&self, memory: &dyn LiveMemory, process: u64) -> Option<u32> {
        let (job, rank) = name_of(memory, process, self.name.0)?;
        (job == self.name.1 && rank < self.world.1.size).then_some(rank)
    }

    /// A send has its count, its receiver's rank and that rank's process side by side, and later its bytes.
    /// All of those have to agree, so no other fields can pass for them.
    fn send_in(&self, memory: &dyn LiveMemory, request: &Block, at: usize) -> Option<Request> {
        let (communicator, datatype) = (request.word(at)?, request.word(at + 8)?);
        let size = self.fixed_size(datatype).or_else(|| self.type_size(memory, datatype))?;
        let group = self.remote_group(memory, communicator)?;
        request.offsets(8).filter(|&own| own > at).find_map(|at| {
            let (count, rank, process) =
                (request.word(at)?, request.int(at + 8)?, request.word(at + 16)?);
            let bytes =
                count.checked_mul(size).filter(|&own| request.word(at + 40) == Some(own))?;
            (process > 0).then_some(())?;
            let to = self.world_rank_of(memory, group.process(memory, rank)?)?;
            (self.world_rank_of(memory, process)? == to).then_some(Request::Send { bytes, to })
        })
    }
}

/// The class is the first word, or the second in a build for debugging. Freeing an object writes over both.
fn is_of_class(object: &Block, class: u64) -> bool {
    [0, 8].iter().any(|&at| object.word(at) == Some(class))
}

impl Objects for OpenMpi {
    fn world(&self) -> (u64, Membership) {
        self.world
    }

    fn fixed_size(&self, datatype: u64) -> Option<u64> {
        self.fixed_sizes.get(&datatype).copied()
    }

    fn type_size(&self, memory: &dyn LiveMemory, datatype: u64) -> Option<u64> {
        let object = Block::read(memory, datatype, self.size_at + 8)?;
        object.word(self.size_at).filter(|_| is_of_class(&object, self.classes[0]))
    }

    fn membership(&self, memory: &dyn LiveMemory, communicator: u64) -> Option<Membership> {
        Some(self.remote_group(memory, communicator)?.membership).filter(|own| own.rank < own.size)
    }

    fn world_rank(&self, memory: &dyn LiveMemory, communicator: u64, rank: u32) -> Option<u32> {
        self.world_rank_of(memory, self.remote_group(memory, communicator)?.process(memory, rank)?)
    }

    /// The transport `ob1` repeats the request's communicator, after its kind and before its datatype.
    fn request(&self, memory: &dyn LiveMemory, request: u64) -> Option<Request> {
        let request = Block::read(memory, request, REQUEST_BYTES)?;
        let repeats = request.offsets(8).take(OBJECT_BYTES / 8).skip(3).filter(|&at| {
            request.word(at) == request.word(at - 24) && request.word(at) > Some(0xffff)
        });
        repeats.into_iter().find_map(|at| match request.int(at - 8)? {
            SEND => self.send_in(memory, &request, at),
            RECEIVE => self.remote_group(memory, request.word(at)?).map(|_| Request::Other),
            _ => None,
        })
    }
}
