//! Classifies each call path as work, MPI, OpenMP, I/O and so on.
//!
//! A path's class follows from its parent's class and its last function. The entry point that the
//! user's code called decides: a `write` under `MPI_File_write` is MPI time, and a `printf` is I/O
//! down to its leaves. Only a call back into the user's code makes a path work again, except under
//! MPI. Whether the thread was on a CPU is kept apart, in `State`.

use crate::classify::{self, Detail, Property};
use crate::model::{Function, Id, Marker, Origin, Profile};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    #[default]
    Work,
    Mpi,
    OpenMp,
    Io,
    Blocked,
    Runnable,
    Kernel,
    Unsampled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    Runnable,
    Blocked,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Class {
    /// What the code is doing, on the CPU or not.
    pub purpose: Category,
    pub detail: Option<Detail>,
    pub state: State,
    /// The path is inside an OpenMP parallel region.
    pub is_in_region: bool,
    /// The path is inside `MPI_Init`, where waiting cannot be blamed on a line of another rank.
    pub is_starting: bool,
    /// The runtime that the innermost frame of the user's code has called, if any.
    entered: Option<Origin>,
    /// The path has a frame of the user's code.
    has_user: bool,
}

impl Category {
    pub const ALL: [Self; 8] = [
        Self::Work,
        Self::Mpi,
        Self::OpenMp,
        Self::Io,
        Self::Blocked,
        Self::Runnable,
        Self::Kernel,
        Self::Unsampled,
    ];

    pub fn name(self) -> &'static str {
        ["work", "mpi", "openmp", "io", "blocked", "runnable", "kernel", "unsampled"][self as usize]
    }
}

/// What the table of `classify` says about a function. This is worked out once for each function.
#[derive(Clone, Copy)]
struct Meaning {
    origin: Origin,
    detail: Option<Detail>,
    is_mpi_entry: bool,
    is_mpi_init: bool,
    is_region: bool,
    marker: Option<Marker>,
}

fn meaning(function: &Function, module: &str) -> Meaning {
    let is = |property| classify::function_is(function, property);
    Meaning {
        origin: function.origin,
        detail: classify::detail(function, module),
        is_mpi_entry: is(Property::MpiInterface),
        is_mpi_init: is(Property::MpiInit),
        is_region: is(Property::Fork) || function.region().is_some(),
        marker: function.marker(),
    }
}

impl Class {
    /// Time off the CPU stays MPI's, OpenMP's or I/O's if it is spent there.
    pub fn category(&self) -> Category {
        let is_waiting = matches!(self.purpose, Category::Mpi | Category::OpenMp | Category::Io);
        match self.state {
            State::Blocked if !is_waiting => Category::Blocked,
            State::Runnable if !is_waiting => Category::Runnable,
            _ => self.purpose,
        }
    }

    /// The class of this path with a call of `callee` added.
    fn calling(mut self, callee: Meaning) -> Self {
        let set = |class: Self, purpose, detail| Self { purpose, detail, ..class };
        let is_entry =
            self.entered.is_none() || !self.has_user && self.entered == Some(Origin::Libc);
        self.is_in_region |= callee.is_region;
        if callee.origin.is_runtime() && is_entry {
            self.entered = Some(callee.origin);
        }
        match (callee.marker, callee.origin) {
            (Some(Marker::Blocked), _) => Self { state: State::Blocked, ..self },
            (Some(Marker::Runnable), _) => Self { state: State::Runnable, ..self },
            (Some(Marker::Unsampled), _) => set(self, Category::Unsampled, None),
            // Everything under an MPI entry point is MPI time, its callbacks too.
            _ if self.purpose == Category::Mpi && self.detail != Some(Detail::Other) => self,
            (_, Origin::Mpi) if callee.is_mpi_entry || is_entry => {
                self.is_starting = callee.is_mpi_init;
                set(self, Category::Mpi, callee.detail.or(Some(Detail::Other)))
            }
            _ if self.purpose == Category::Mpi => self,
            (_, Origin::OpenMp) if is_entry => {
                set(self, Category::OpenMp, callee.detail.or(Some(Detail::Other)))
            }
            (_, Origin::Libc) if self.purpose == Category::Work => match callee.detail {
                Some(Detail::Spinning) => set(self, Category::Blocked, callee.detail),
                Some(_) if self.has_user => set(self, Category::Io, None),
                _ => self,
            },
            (_, Origin::Program | Origin::Library) => {
                // A library that an I/O library calls, as for compression, is doing I/O too.
                let is_io = callee.detail.is_some()
                    || self.purpose == Category::Io && callee.origin == Origin::Library;
                let purpose = if is_io { Category::Io } else { Category::Work };
                Self { entered: None, has_user: true, ..set(self, purpose, None) }
            }
            (_, Origin::Kernel) if self.purpose == Category::Work => {
                set(self, Category::Kernel, None)
            }
            _ => self,
        }
    }
}

/// Returns the class of each of the profile's paths.
pub fn classify(profile: &Profile) -> Vec<Class> {
    let code = &profile.code;
    let module =
        |function: &Function| function.module.map_or("", |id| code.modules[id.index()].name());
    let meanings: Vec<_> =
        code.functions.iter().map(|function| meaning(function, module(function))).collect();
    let mut classes = Vec::<Class>::with_capacity(profile.nodes.len());
    for node in &profile.nodes {
        let above = node.parent.map(|parent| classes[parent.index()]).unwrap_or_default();
        let function = code.location(node.label).function;
        classes.push(above.calling(meanings[function.index()]));
    }
    classes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::profile;

    #[test]
    fn each_stack_has_its_category() {
        for (stack, expected) in [
            ("main solve c/exp", "work"),
            ("main c/snprintf c/__vfprintf_internal", "work"),
            ("main c/malloc mpi/ucm_hook", "work"),
            ("main mpi_setup_", "work"),
            ("main mpi/MPI_Waitall c/sched_yield kernel/schedule", "mpi point-to-point"),
            ("main mpi/MPI_Allreduce my_op", "mpi collective"),
            ("main mpi/MPI_Comm_split mpi/MPI_Send [blocked]", "mpi collective"),
            ("main mpi/MPI_Get", "mpi one-sided"),
            ("main mpi/MPI_Get_count", "mpi other"),
            ("main mpi/MPI_File_write_all c/write", "mpi io"),
            ("main mpi/MPI_Init lib/hwloc c/fopen", "mpi start-up"),
            ("c/clone c/start_thread mpi/progress lib/event_loop [blocked]", "mpi other"),
            ("main omp/GOMP_parallel omp/spin c/syscall [blocked]", "openmp barrier"),
            (
                "main omp/GOMP_parallel region omp/GOMP_critical_start omp/barrier_like",
                "openmp lock",
            ),
            ("main omp/GOMP_parallel region omp/GOMP_loop_dynamic_next", "openmp other"),
            ("main omp/__kmpc_fork_call region omp/__kmpc_barrier task", "work"),
            ("c/clone [OpenMP_idle] omp/spin", "openmp idle"),
            ("main c/__fprintf_chk c/format", "io"),
            ("main c/_gfortran_st_write_done c/write [blocked]", "io"),
            ("main c/usleep [blocked]", "blocked"),
            ("main solve [runnable]", "runnable"),
            ("c/clone lib/blas_server c/sched_yield", "blocked spinning"),
            ("main solve kernel/page_fault", "kernel"),
            ("[unsampled]", "unsampled"),
        ] {
            let profile = profile(&[(stack, 1)]);
            let class = classify(&profile)[profile.threads[0].costs.end() - 1];
            let words = [Some(class.category().name()), class.detail.map(Detail::name)];
            assert_eq!(
                words.into_iter().flatten().collect::<Vec<_>>().join(" "),
                expected,
                "{stack}"
            );
        }
    }
}
