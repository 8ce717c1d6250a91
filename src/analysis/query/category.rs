//! Classifies each call path as work, MPI, OpenMP, I/O and so on.
//!
//! A path's class follows from its parent's class and its last function. The entry point that the
//! user's code called decides: a `write` under `MPI_File_write` is MPI time, and a `printf` is I/O
//! down to its leaves. Only a call back into the user's code makes a path work again, except under
//! MPI. Waiting for another thread outside OpenMP is `Blocked`, spinning or not. Whether the
//! thread was on a CPU is kept apart, in `State`.

use super::polling::polling_sleeps;
use crate::classify::{self, Detail, Property};
use crate::model::{FrameKind, Function, Id, Marker, NodeId, Origin, Profile};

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
    Gpu,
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
    /// The path is inside an OpenMP parallel region, or a library that shares its work among threads.
    pub is_in_region: bool,
    /// That region is one of OpenMP.
    pub is_in_openmp: bool,
    /// The path is inside `MPI_Init`, where waiting cannot be blamed on a line of another rank.
    pub is_starting: bool,
    /// The path is inside a call of MPI that sends.
    pub is_sending: bool,
    /// MPI is copying data here, so it waits for nobody.
    pub is_copying: bool,
    /// Python is importing a module.
    pub is_importing: bool,
    /// The innermost frame outside libc is the interpreter's.
    is_in_interpreter: bool,
    /// The path is inside a collective call of MPI-IO, and may yet get to the file.
    may_reach_file: bool,
    /// The kind of wait that it would be if the thread slept here.
    if_asleep: Option<Detail>,
    /// The runtime that the innermost frame of the user's code has called, if any.
    entered: Option<Origin>,
    /// The path has a frame of the user's code.
    has_user: bool,
}

impl Category {
    pub const ALL: [Self; 9] = [
        Self::Work,
        Self::Mpi,
        Self::OpenMp,
        Self::Io,
        Self::Blocked,
        Self::Runnable,
        Self::Kernel,
        Self::Unsampled,
        Self::Gpu,
    ];

    pub fn name(self) -> &'static str {
        ["work", "mpi", "openmp", "io", "blocked", "runnable", "kernel", "unsampled", "gpu"]
            [self as usize]
    }
}

/// What the table of `classify` says about a function. This is worked out once for each function.
#[derive(Clone, Copy)]
struct Meaning {
    origin: Origin,
    detail: Option<Detail>,
    marker: Option<Marker>,
    is_mpi_entry: bool,
    is_mpi_init: bool,
    is_mpi_send: bool,
    is_copy: bool,
    is_import: bool,
    is_users_script: bool,
    is_condition: bool,
    is_collective_io: bool,
    /// MPI waits for messages here.
    is_progress: bool,
    is_region: bool,
    is_pool: bool,
    if_asleep: Option<Detail>,
}

fn meaning(function: &Function, module: &str) -> Meaning {
    let is = |property| classify::function_is(function, property);
    let detail = classify::detail(function, module);
    let is_pool =
        function.origin == Origin::Library && classify::library_is(module, Property::ThreadPool);
    let exchanges = matches!(detail, Some(Detail::Collective | Detail::PointToPoint));
    Meaning {
        origin: function.origin,
        detail,
        marker: function.marker(),
        is_mpi_entry: is(Property::MpiInterface),
        is_mpi_init: is(Property::MpiInit),
        is_mpi_send: is(Property::MpiSend),
        is_copy: is(Property::Copy),
        is_users_script: function.kind == FrameKind::Interpreted
            && function.origin == Origin::Program,
        is_import: is(Property::Import),
        is_condition: is(Property::Condition),
        is_collective_io: is(Property::MpiCollectiveIo),
        is_progress: is(Property::MpiProgress) || exchanges && !is(Property::MpiCollectiveIo),
        is_region: is(Property::Fork) || function.region().is_some(),
        is_pool,
        if_asleep: (is(Property::Mutex).then_some(Detail::Lock))
            .or(is(Property::Futex).then_some(Detail::Barrier)),
    }
}

impl Class {
    /// Time off the CPU stays MPI's, OpenMP's, I/O's or the GPU's if it is spent there.
    pub fn category(&self) -> Category {
        let is_waiting =
            matches!(self.purpose, Category::Mpi | Category::OpenMp | Category::Io | Category::Gpu);
        match self.state {
            State::Blocked if !is_waiting => Category::Blocked,
            State::Runnable if !is_waiting => Category::Runnable,
            _ => self.purpose,
        }
    }

    fn doing(self, purpose: Category, detail: Option<Detail>) -> Self {
        Self { purpose, detail, ..self }
    }

    /// The class of this path with a call of `callee` added.
    fn calling(mut self, callee: Meaning, is_inlined: bool) -> Self {
        let is_thread_start = !self.has_user && self.entered == Some(Origin::Libc);
        let is_entry = self.entered.is_none() || is_thread_start;
        self.is_in_region |= callee.is_region || callee.is_pool;
        // What a module of the user's own does at its import may be the whole job.
        self.is_importing = callee.is_import || self.is_importing && !callee.is_users_script;
        self.is_in_openmp |= callee.is_region;
        if callee.origin.is_runtime() && is_entry {
            self.entered = Some(callee.origin);
        }
        let is_work = self.purpose == Category::Work;
        let asleep = match self.if_asleep {
            Some(detail) if is_work => self.doing(Category::Blocked, Some(detail)),
            _ => self,
        };
        match (callee.marker, callee.origin) {
            (Some(Marker::Blocked), _) => Self { state: State::Blocked, ..asleep },
            (Some(Marker::Runnable), _) => Self { state: State::Runnable, ..self },
            (Some(Marker::Unsampled), _) => self.doing(Category::Unsampled, None),
            // Everything under an MPI entry point is MPI time, its callbacks too.
            _ if self.purpose == Category::Mpi && self.detail != Some(Detail::Other) => {
                self.inside_mpi(callee)
            }
            (_, Origin::Mpi) if callee.is_mpi_entry || is_entry => Self {
                is_starting: callee.is_mpi_init,
                is_sending: callee.is_mpi_send,
                may_reach_file: callee.is_collective_io,
                ..self.doing(Category::Mpi, callee.detail.or(Some(Detail::Other)))
            },
            _ if self.purpose == Category::Mpi => self,
            (_, Origin::OpenMp) if is_entry => {
                self.doing(Category::OpenMp, callee.detail.or(Some(Detail::Other)))
            }
            (_, Origin::Gpu) => self.doing(Category::Gpu, None),
            (_, Origin::Library) if self.purpose == Category::Gpu => self,
            (_, Origin::Libc) if is_work => match callee.detail {
                Some(Detail::FileAccess) if self.has_user => self.doing(Category::Io, None),
                Some(Detail::FileAccess) => self,
                _ if callee.is_condition && self.is_in_interpreter => {
                    self.doing(Category::Blocked, Some(Detail::Gil))
                }
                Some(wait) => self.doing(Category::Blocked, Some(wait)),
                None => Self { if_asleep: self.if_asleep.or(callee.if_asleep), ..self },
            },
            (_, Origin::Program | Origin::Library | Origin::Interpreter) => {
                self.in_user_code(callee, is_inlined, is_thread_start)
            }
            (_, Origin::Kernel) if is_work && self.if_asleep == Some(Detail::Lock) => asleep,
            (_, Origin::Kernel) if is_work => self.doing(Category::Kernel, None),
            _ => self,
        }
    }

    /// A collective call of MPI-IO is waiting, except where it gets to the file.
    fn inside_mpi(self, callee: Meaning) -> Self {
        let is_file = callee.origin != Origin::Mpi && callee.detail == Some(Detail::FileAccess);
        match self.may_reach_file {
            true if is_file => self.doing(Category::Mpi, Some(Detail::FileAccess)),
            _ => Self {
                may_reach_file: self.may_reach_file && !callee.is_progress,
                is_copying: self.is_copying || callee.is_copy,
                ..self
            },
        }
    }

    fn in_user_code(self, callee: Meaning, is_inlined: bool, is_thread_start: bool) -> Self {
        let class = match (callee.detail, self.purpose) {
            // The waits of C++ and Python are made of many small functions, all of which belong to the wait.
            (_, Category::Blocked)
                if is_inlined || matches!(self.detail, Some(Detail::Barrier | Detail::Join)) =>
            {
                self
            }
            (Some(Detail::FileAccess), _) => self.doing(Category::Io, None),
            (Some(wait), _) => self.doing(Category::Blocked, Some(wait)),
            // The first function of a pool's thread waits for work, and calls others to do it.
            _ if callee.is_pool && is_thread_start => {
                self.doing(Category::Blocked, Some(Detail::Idle))
            }
            // A library that an I/O library calls, as for compression, is doing I/O too.
            (_, Category::Io) if callee.origin == Origin::Library => self,
            _ => self.doing(Category::Work, None),
        };
        let is_in_interpreter = callee.origin == Origin::Interpreter;
        Self { entered: None, has_user: true, if_asleep: None, is_in_interpreter, ..class }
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
    let polls = polling_sleeps(profile);
    for (id, node) in (0..).map(NodeId).zip(&profile.nodes) {
        let mut above = node.parent.map(|parent| classes[parent.index()]).unwrap_or_default();
        if polls.contains(&id) && above.purpose == Category::Work {
            above = above.doing(Category::Mpi, Some(Detail::PointToPoint));
        }
        let location = code.location(node.label);
        classes.push(above.calling(meanings[location.function.index()], location.is_inlined));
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
            ("main mpi/MPI_File_write_at_all c/sched_yield", "mpi collective"),
            ("main mpi/MPI_File_set_view mpi/opal_progress c/readv", "mpi collective"),
            ("main mpi/MPI_File_write_at mpi/copy", "mpi io"),
            ("main mpi/ompi_mpi_finalize c/usleep [blocked]", "mpi start-up"),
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
            ("main c/pthread_barrier_wait c/futex [blocked]", "blocked barrier"),
            ("main c/pthread_cond_wait [kernel]", "blocked barrier"),
            ("main c/pthread_join [blocked]", "blocked join"),
            ("main c/pthread_mutex_lock", "work"),
            ("main c/pthread_mutex_lock c/futex [blocked]", "blocked lock"),
            ("main c/syscall [blocked]", "blocked barrier"),
            ("main std::latch::wait std::__detail::spin", "blocked barrier"),
            ("main libtbb/dispatch c/sched_yield", "blocked idle"),
            ("main libtbb/dispatch body", "work"),
            ("c/clone c/start_thread libopenblas/server", "blocked idle"),
            ("c/clone c/start_thread libopenblas/server libopenblas/dgemm_kernel", "work"),
            ("main libopenblas/dgemm libopenblas/exec_blas_async_wait", "blocked barrier"),
            ("main gpu/cuCtxSynchronize lib/driver c/poll [blocked]", "gpu"),
            ("main gpu/cuCtxSynchronize c/sched_yield", "gpu"),
            ("main c/write [kernel]", "io"),
            ("main solve kernel/page_fault", "kernel"),
            ("python/eval c/pthread_cond_timedwait [blocked]", "blocked gil"),
            ("python/eval lib/pool c/pthread_cond_timedwait [blocked]", "blocked barrier"),
            ("Thread.join python/eval c/sem_wait [blocked]", "blocked join"),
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
