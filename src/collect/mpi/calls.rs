//! The functions of MPI whose calls can be watched, and the messages that a call's arguments stand for.

use hpcrun_sampler::UserRegisters;

use super::objects::{NOT_SENT, Query};

/// A longer array of requests or counts is taken for garbage.
const LONGEST_ARRAY: u64 = 1 << 20;
/// `MPI_IN_PLACE` is one of these in every implementation.
const IN_PLACE: [u64; 2] = [1, u64::MAX];

/// Where a function has its counts and handles. The numbers are positions among its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Send {
        communicator: usize,
    },
    Start,
    StartAll,
    /// A count, which its datatype follows.
    Buffer {
        count: usize,
    },
    Gather,
    GatherV {
        communicator: usize,
    },
    Scatter,
    ScatterV,
    AllToAll,
    AllToAllV,
    ReduceScatter,
    ReduceScatterBlock,
    Unsized,
}

const SEND: Shape = Shape::Send { communicator: 5 };

/// The likeliest come first. `MPI_Barrier` is left out, since it moves no data and breakpoints are few.
const FUNCTIONS: [(&str, Shape); 49] = [
    ("Isend", SEND),
    ("Send", SEND),
    ("Sendrecv", Shape::Send { communicator: 10 }),
    ("Startall", Shape::StartAll),
    ("Start", Shape::Start),
    ("Issend", SEND),
    ("Ssend", SEND),
    ("Sendrecv_replace", Shape::Send { communicator: 7 }),
    ("Rsend", SEND),
    ("Bsend", SEND),
    ("Irsend", SEND),
    ("Ibsend", SEND),
    ("Isendrecv", Shape::Send { communicator: 10 }),
    ("Isendrecv_replace", Shape::Send { communicator: 7 }),
    ("Allreduce", Shape::Buffer { count: 2 }),
    ("Bcast", Shape::Buffer { count: 1 }),
    ("Alltoallv", Shape::AllToAllV),
    ("Alltoall", Shape::AllToAll),
    ("Allgather", Shape::Gather),
    ("Allgatherv", Shape::GatherV { communicator: 7 }),
    ("Reduce", Shape::Buffer { count: 2 }),
    ("Gather", Shape::Gather),
    ("Gatherv", Shape::GatherV { communicator: 8 }),
    ("Scatter", Shape::Scatter),
    ("Scatterv", Shape::ScatterV),
    ("Scan", Shape::Buffer { count: 2 }),
    ("Exscan", Shape::Buffer { count: 2 }),
    ("Reduce_scatter", Shape::ReduceScatter),
    ("Reduce_scatter_block", Shape::ReduceScatterBlock),
    ("Iallreduce", Shape::Buffer { count: 2 }),
    ("Ibcast", Shape::Buffer { count: 1 }),
    ("Ialltoallv", Shape::AllToAllV),
    ("Ialltoall", Shape::AllToAll),
    ("Iallgather", Shape::Gather),
    ("Iallgatherv", Shape::GatherV { communicator: 7 }),
    ("Ireduce", Shape::Buffer { count: 2 }),
    ("Igather", Shape::Gather),
    ("Igatherv", Shape::GatherV { communicator: 8 }),
    ("Iscatter", Shape::Scatter),
    ("Iscatterv", Shape::ScatterV),
    ("Iscan", Shape::Buffer { count: 2 }),
    ("Alltoallw", Shape::Unsized),
    ("Neighbor_alltoall", Shape::Unsized),
    ("Neighbor_alltoallv", Shape::Unsized),
    ("Neighbor_alltoallw", Shape::Unsized),
    ("Neighbor_allgather", Shape::Buffer { count: 1 }),
    ("Ineighbor_alltoall", Shape::Unsized),
    ("Ineighbor_alltoallv", Shape::Unsized),
    ("Ineighbor_alltoallw", Shape::Unsized),
];

/// One of MPI's entry points. They are ordered by how likely a program is to use them, sends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call {
    function: u8,
    /// It is the variant for large counts, such as `MPI_Send_c`.
    is_large: bool,
}

/// A message, or a rank's part in a collective call. `None` could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Message {
    pub bytes: Option<u64>,
    /// The receiver's rank in the world. A collective call has none.
    pub to: Option<u32>,
}

/// No function has more arguments that matter than this.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arguments(pub [u64; 11]);

impl Arguments {
    /// `stack` is the sample's copy, at the function's entry.
    pub fn at_entry(registers: &UserRegisters, stack: &[u8]) -> Self {
        Self(std::array::from_fn(|index| registers.argument(index, stack).unwrap_or(0)))
    }
}

impl Call {
    /// Takes the symbol of any binding, such as `PMPI_Send_c` or `mpi_send_f08ts_`.
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        let symbol = symbol.to_ascii_lowercase();
        let name = symbol.strip_prefix('p').unwrap_or(&symbol).strip_prefix("mpi_")?;
        let name = name.trim_end_matches('_');
        let (name, binding) = name.split_once("_f08").unwrap_or((name, ""));
        let is_large = name.ends_with("_c") || binding.ends_with("large");
        let name = name.strip_suffix("_c").unwrap_or(name);
        let function = FUNCTIONS.iter().position(|own| own.0.eq_ignore_ascii_case(name))?;
        Some(Self { function: function as u8, is_large })
    }

    /// The variant for large counts has the same name.
    pub fn name(self) -> String {
        format!("MPI_{}", FUNCTIONS[usize::from(self.function)].0)
    }

    fn shape(self) -> Shape {
        FUNCTIONS[usize::from(self.function)].1
    }

    /// Whether it sends to one rank, as opposed to being collective.
    pub fn is_send(self) -> bool {
        matches!(self.shape(), Shape::Send { .. } | Shape::Start | Shape::StartAll)
    }

    /// Whether its arguments point to values that matter, which may be on the stack.
    pub fn has_arrays(self) -> bool {
        use Shape::*;
        matches!(
            self.shape(),
            Start | StartAll | GatherV { .. } | ScatterV | AllToAllV | ReduceScatter
        )
    }

    /// Appends the messages of one call. A handle has `handle_bytes`, and `ask` tells what is behind it.
    pub fn decode(
        self,
        arguments: &Arguments,
        handle_bytes: u64,
        ask: impl FnMut(Query) -> Option<u64>,
        messages: &mut Vec<Message>,
    ) {
        let mut call = Decoder { words: &arguments.0, is_large: self.is_large, handle_bytes, ask };
        match self.shape() {
            // MPI_PROC_NULL is negative, and gets no message.
            Shape::Send { .. } if (call.words[3] as i32) < 0 => {}
            Shape::Send { communicator } => {
                let partner = Query::Partner(call.handle(communicator), call.words[3] as u32);
                let to = (call.ask)(partner).map(|rank| rank as u32);
                messages.push(Message { bytes: call.buffer(1), to });
            }
            Shape::Start => messages.extend(call.started(call.words[0])),
            Shape::StartAll => {
                for index in 0..u64::from(call.words[0] as u32).min(LONGEST_ARRAY) {
                    messages.extend(call.started(call.words[1].wrapping_add(index * handle_bytes)));
                }
            }
            shape => messages.push(Message { bytes: call.contribution(shape), to: None }),
        }
    }
}

struct Decoder<'a, F> {
    words: &'a [u64; 11],
    is_large: bool,
    handle_bytes: u64,
    ask: F,
}

impl<F: FnMut(Query) -> Option<u64>> Decoder<'_, F> {
    /// The upper half of a register that holds an `int` can be anything.
    fn handle(&self, at: usize) -> u64 {
        self.words[at] & (u64::MAX >> (64 - 8 * self.handle_bytes))
    }

    fn about(&mut self, query: fn(u64) -> Query, at: usize) -> Option<u64> {
        let query = query(self.handle(at));
        (self.ask)(query)
    }

    fn times_type(&mut self, count: u64, datatype: usize) -> Option<u64> {
        match count {
            0 => Some(0),
            _ => count.checked_mul(self.about(Query::TypeSize, datatype)?),
        }
    }

    /// The bytes of the count at `at`, and of the datatype after it.
    fn buffer(&mut self, at: usize) -> Option<u64> {
        let word = self.words[at];
        let count = if self.is_large { word as i64 } else { i64::from(word as i32) };
        self.times_type(count.try_into().ok()?, at + 1)
    }

    fn sum(&mut self, array: usize, first: u64, length: u64) -> Option<u64> {
        let width = if self.is_large { 8 } else { 4 };
        let address = self.words[array].wrapping_add(first * width);
        (length <= LONGEST_ARRAY).then(|| (self.ask)(Query::Sum { address, length, width }))?
    }

    fn members(&mut self, communicator: usize) -> Option<u64> {
        self.about(Query::Members, communicator)
    }

    /// The bytes of all entries of an array of counts.
    fn all_parts(&mut self, array: usize, datatype: usize, communicator: usize) -> Option<u64> {
        let members = self.members(communicator)?;
        let count = self.sum(array, 0, members)?;
        self.times_type(count, datatype)
    }

    /// The bytes of this rank's entry in an array of counts.
    fn own_part(&mut self, array: usize, datatype: usize, communicator: usize) -> Option<u64> {
        let rank = self.about(Query::OwnRank, communicator)?;
        let count = self.sum(array, rank, 1)?;
        self.times_type(count, datatype)
    }

    /// The bytes that this rank puts into a collective call, or that it gets from a broadcast or a scatter.
    fn contribution(&mut self, shape: Shape) -> Option<u64> {
        let [first, fourth, fifth] = [0, 3, 4].map(|at| IN_PLACE.contains(&self.words[at]));
        match shape {
            Shape::Buffer { count } => self.buffer(count),
            Shape::Gather => self.buffer(if first { 4 } else { 1 }),
            Shape::GatherV { communicator } if first => self.own_part(4, 6, communicator),
            Shape::GatherV { .. } => self.buffer(1),
            Shape::Scatter => self.buffer(if fourth { 1 } else { 4 }),
            Shape::ScatterV if fifth => self.own_part(1, 3, 8),
            Shape::ScatterV => self.buffer(5),
            Shape::AllToAll => {
                self.buffer(if first { 4 } else { 1 })?.checked_mul(self.members(6)?)
            }
            Shape::AllToAllV if first => self.all_parts(5, 7, 8),
            Shape::AllToAllV => self.all_parts(1, 3, 8),
            Shape::ReduceScatter => self.all_parts(2, 3, 5),
            Shape::ReduceScatterBlock => self.buffer(2)?.checked_mul(self.members(5)?),
            Shape::Unsized | Shape::Send { .. } | Shape::Start | Shape::StartAll => None,
        }
    }

    /// The message of the persistent request whose handle is at `address`. `None` if it sends nothing.
    fn started(&mut self, address: u64) -> Option<Message> {
        let handle = (self.ask)(Query::Handle { address, width: self.handle_bytes });
        let Some(request) = handle else { return Some(Message::default()) };
        let to = (self.ask)(Query::RequestPartner(request));
        (to != Some(NOT_SENT)).then(|| Message {
            bytes: to.and_then(|_| (self.ask)(Query::RequestBytes(request))),
            to: to.map(|rank| rank as u32),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A datatype's handle is its size. A communicator has 3 ranks, in reverse, and this is its rank 1.
    fn decoded(symbol: &str, words: &[u64]) -> Vec<(Option<u64>, Option<u32>)> {
        let mut arguments = Arguments::default();
        arguments.0[..words.len()].copy_from_slice(words);
        let ask = |query| match query {
            Query::TypeSize(size) => Some(size).filter(|&size| size < 100),
            Query::Partner(_, rank) => Some(2 - u64::from(rank)),
            Query::Members(_) => Some(3),
            Query::OwnRank(_) => Some(1),
            Query::Sum { address, length, .. } => Some(address * length),
            Query::Handle { address, .. } => Some(address),
            Query::RequestPartner(request) => Some(if request == 104 { NOT_SENT } else { 2 }),
            Query::RequestBytes(request) => Some(request),
        };
        let mut messages = Vec::new();
        Call::of_symbol(symbol).unwrap().decode(&arguments, 4, ask, &mut messages);
        messages.iter().map(|own| (own.bytes, own.to)).collect()
    }

    #[test]
    fn every_binding_leads_to_its_entry_point() {
        let [plain, large] = ["MPI_Send", "MPI_Send_c"].map(Call::of_symbol);
        for symbol in ["PMPI_Send", "mpi_send_", "mpi_send__", "MPI_SEND", "mpi_send_f08ts_"] {
            assert_eq!(Call::of_symbol(symbol), plain, "{symbol}");
        }
        assert_eq!(Call::of_symbol("mpi_send_f08ts_large_"), large);
        assert!(plain < large && Call::of_symbol("MPI_Send_init").is_none());
    }

    #[test]
    fn sends_have_their_bytes_and_receivers() {
        let garbage = 7 << 32;
        assert_eq!(decoded("MPI_Isend", &[0, garbage + 10, garbage + 8, 0]), [(Some(80), Some(2))]);
        assert_eq!(decoded("MPI_Send_c", &[0, 1 << 33, 2, 2]), [(Some(1 << 34), Some(0))]);
        assert_eq!(decoded("MPI_Send", &[0, 10, 500, 1]), [(None, Some(1))]);
        assert_eq!(decoded("MPI_Send", &[0, 10, 8, u64::from(-2i32 as u32)]), []);
        let started = [(Some(100), Some(2)), (Some(108), Some(2))];
        assert_eq!(decoded("MPI_Startall", &[3, 100]), started);
    }

    #[test]
    fn a_collective_call_has_this_ranks_part_also_in_place() {
        for (symbol, words, bytes) in [
            ("MPI_Allreduce", &[1, 0, 5, 8][..], 40),
            ("MPI_Gather", &[64, 2, 4, 0, 99, 500], 8),
            ("MPI_Allgather", &[u64::MAX, 99, 500, 0, 3, 4], 12),
            ("MPI_Allgatherv", &[1, 99, 500, 0, 20, 0, 2], 48),
            ("MPI_Scatter", &[64, 2, 8, 1, 99, 500], 16),
            ("MPI_Alltoall", &[64, 2, 8], 48),
            ("MPI_Alltoallv", &[64, 10, 0, 4], 120),
            ("MPI_Reduce_scatter_block", &[64, 0, 5, 2], 30),
        ] {
            assert_eq!(decoded(symbol, words), [(Some(bytes), None)], "{symbol}");
        }
    }
}
