//! What we know of libraries, functions and programs by their names. To teach the profiler a new
//! MPI or runtime, add a row here.

use Fact::{Does, Is, OwnedBy};
use Subject::{Executable, Export, FileName, FunctionOf, Library, Path, Script, Statement};

use crate::model::Origin::{self, Gpu, Interpreter, Libc, Mpi, OpenMp, Program};

/// What a row's pattern is matched against.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// A library's file name up to its first dot, such as `libc`, `libc-2` or `libgomp-a34b3233`.
    Library,
    /// A library's whole file name.
    FileName,
    /// The path of a Python file, or of one of its extension modules.
    Script,
    /// The path of a source file or of a binary.
    Path,
    /// A line of Python.
    Statement,
    /// The name of a function of this origin. Rows for `Program` that say what a function does also
    /// hold in libraries.
    FunctionOf(Origin),
    /// The name of a function that a library exports.
    Export,
    /// The name of a program that a process runs.
    Executable,
}

/// What a row says of the names that match it. For `OwnedBy` and `Does`, the first match decides.
#[derive(Clone, Copy, PartialEq)]
pub enum Fact {
    OwnedBy(Origin),
    Does(Detail),
    Is(Property),
}

/// A part of a category of time, such as the kind of wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Detail {
    PointToPoint,
    Collective,
    OneSided,
    FileAccess,
    StartUp,
    Barrier,
    Lock,
    Idle,
    Join,
    Spinning,
    /// Waiting for Python's global interpreter lock.
    Gil,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Property {
    /// The library that a program links to use MPI, or one of its public functions.
    MpiInterface,
    MpiInit,
    MpiSend,
    MpiSpawn,
    /// A collective call of MPI-IO, which waits for the other ranks as well as for the file.
    MpiCollectiveIo,
    /// Where MPI waits for messages. What it reads and writes there is no file.
    MpiProgress,
    /// Under MPI, this moves the data of a message.
    Copy,
    /// A call that asks whether a message has come, and does not wait for it.
    MpiPoll,
    /// A function that gives up the CPU for a while.
    Sleep,
    /// A function that takes a lock. That is work, unless the thread has to sleep for it.
    Mutex,
    /// The raw system call, in which C++ and others sleep until another thread wakes them.
    Futex,
    /// A library that has threads of its own to share its work among.
    ThreadPool,
    /// A program or library that runs other code, and that its users do not build.
    Interpreter,
    /// A library between Python and the code that does the work, such as an extension module.
    Binding,
    /// The extension module of mpi4py.
    Mpi4py,
    /// A call of mpi4py that pickles what it sends.
    Pickles,
    /// The function in which Python imports a module.
    Import,
    /// A function of the interpreter that runs bytecode itself.
    Bytecode,
    /// A wait for a condition variable. The interpreter's only one is that of the GIL.
    Condition,
    /// A function of an MPI that is linked into the program, as opposed to the program's callbacks.
    LinkedInMpi,
    /// A function of the OpenMP runtime that opens a parallel region.
    Fork,
    /// A function of the OpenMP runtime that waits for the tasks that its caller has begun.
    TaskWait,
    /// One of libc's variants of a function for some CPU, which programs call by another name.
    LibcVariant,
    /// A function that no library but a runtime exports.
    RuntimeEntry,
    /// A header or a function of a library that programs compile into themselves, or a file of
    /// Python's own or of one of its packages.
    LibraryCode,
    /// A header of a library that programs copy into their tree. The group is the library's directory.
    VendoredHeader,
    /// A Python package that is a program, and no library, to those who run it.
    Application,
    /// The match is the directory into which some software was installed, or in which that was built.
    Prefix,
    /// It opens, closes or finds a file, and moves none of its data.
    Opens,
    /// The dynamic loader.
    Loader,
    /// A program that starts the ranks of a job.
    Launcher,
}

/// Each pattern is a regular expression, in which white space is ignored.
#[rustfmt::skip]
pub const TABLE: &[(Subject, &str, &[Fact])] = &[
    // Libraries. Python's wheels add a hash to the name, and old C libraries add their version.
    (Library, "^libmpi(ch)?(fort|cxx)?(_(mpifh|usempi|cxx|cray|gnu|intel|ibm|nvidia|amd|aocc|gtl|abi).*)?(-[0-9a-f]+)?$", &[OwnedBy(Mpi), Is(Property::MpiInterface)]),
    (Library, "^lib(open-(pal|rte)|pmi[2x]?|prrte|mca_common_.*|oshmem)(-[0-9a-f]+)?$", &[OwnedBy(Mpi)]),
    (Library, "^lib(uc[ptsmc](_.*)?|fabric|psm2|hcoll)(-[0-9a-f]+)?$", &[OwnedBy(Mpi)]),
    (Library, "^mca_(btl|pml|mtl|coll|osc|io|fcoll|pmix|gds|ptl|mpool|rcache|op|bml|ess)_", &[OwnedBy(Mpi)]),
    (Library, "^lib(gomp|omp|iomp5|nvomp)(-|$)", &[OwnedBy(OpenMp)]),
    (Library, r"^(lib(c|m|mvec|pthread|dl|rt|gcc_s)|ld|\[vdso\])(-|$)", &[OwnedBy(Libc)]),
    // Programs call the runtimes of C++ and Fortran in the same way as libc.
    (Library, r"^lib(stdc\+\+|c\+\+|gfortran|quadmath|imf|svml|ifcore)(-|$)", &[OwnedBy(Libc)]),
    (Library, "^lib(cuda|cudart|nvidia-(ptxjitcompiler|gpucomp|nvvm)|amdhip64|amd_comgr|hsa-runtime64|hsakmt|ze_(loader|intel_gpu)|igdrcl)(-[0-9a-f]+)?$", &[OwnedBy(Gpu)]),
    (Library, "^lib(hdf5|netcdf|pnetcdf|adios|cgns|lustreapi|gpfs|daos)", &[Does(Detail::FileAccess)]),
    (Library, "^libtbb(12)?(_debug)?(-[0-9a-f]+)?$", &[Does(Detail::Idle), Is(Property::ThreadPool)]),
    (Library, "^lib(scipy_)?openblas", &[Is(Property::ThreadPool)]),
    (Library, "^(lib)?python[0-9]*$", &[OwnedBy(Interpreter)]),
    (Library, "^(lib)?(pypy.*|perl[0-9]*|ruby.*|R|lua.*|tcl(sh)?[0-9]*|julia(-internal|-codegen)?|node|jvm|octinterp|php[0-9]*)$", &[Is(Property::Interpreter)]),
    (Library, "^ld-", &[Is(Property::Loader)]),

    // Python. A program that has it linked in keeps its own functions.
    (FileName, r"^MPI\..*(cpython-|abi3)", &[Is(Property::Mpi4py)]),
    (FileName, r"\.(cpython-[^.]*|abi3)\.so$|^libffi[-.]", &[Is(Property::Binding)]),
    (Script, "^<frozen.(importlib|zipimport|runpy)|^<__array_function__|/lib-dynload/|/lib(64)?/python[0-9.t]*/(runpy|importlib/_bootstrap.*)\\.py$", &[OwnedBy(Interpreter)]),
    (Script, "^<frozen|/(site|dist)-packages/|/lib(64)?/python[0-9.t]*/", &[OwnedBy(Origin::Library)]),
    (Statement, r"\.(i?[sb]?send|i?recv|sendrecv|bcast|(all)?(gather|reduce)|scatter|alltoall|(ex)?scan|neighbor_all(gather|toall)|(wait|test)(all|any|some)?)\s*\(", &[Is(Property::Pickles)]),
    (Statement, r"\.([Ii]m?probe|[Tt]est(all|any|some)?|Get_status)\s*\(", &[Is(Property::MpiPoll)]),
    (FunctionOf(Program), "^_?Py([A-Z][A-Za-z]*)?_|^pymain_", &[OwnedBy(Interpreter)]),
    (FunctionOf(Program), r"^(Thread\.join|_wait_for_tstate_lock|Future\.result|ApplyResult\.wait)$", &[Does(Detail::Join)]),
    (FunctionOf(Interpreter), "^_find_and_load$", &[Is(Property::Import)]),
    (FunctionOf(Interpreter), "^_TAIL_CALL_", &[Is(Property::Bytecode)]),
    (FunctionOf(Libc), "^_*pthread_cond_(timed|clock)?wait", &[Is(Property::Condition)]),

    // Library code: system headers, headers that are copied into programs, and other languages' libraries.
    (Path, r"^/usr/(local/)?include/ | /include/(c\+\+|g\+\+-v[0-9]+)/ | /(lib(32|64)?|libexec)/(gcc|clang)/ | /sysroot/usr/include/ | /(_h_env[^/]*|\.spack-env/[^/]+)/include/", &[Is(Property::LibraryCode)]),
    (Path, r"^(.*/(Eigen(/CXX11)?/src|RAJA|camp|umpire|desul/atomics|boost|thrust|cub/(block|device|warp|agent)|(oneapi/)?tbb|xtensor|xsimd|blaze/(math|util)|armadillo_bits|pybind11|nanobind|nlohmann|absl|glm|range/v3|hwy|simde|autodiff|alpaka|experimental/__p0009_bits)/).*\.(h|hh|hpp|hxx|ipp|inl|tcc|cuh)$", &[Is(Property::VendoredHeader)]),
    (Path, r"^(.*/|)Kokkos(Blas[0-9]?|Sparse|Batched|Kernels|Graph|Exp)?_[^/]*\.[ch]pp$", &[Is(Property::VendoredHeader)]),
    (Path, r"(^|/)fmt/(base|core|format(-inl)?|ostream|printf|ranges|chrono)\.h$", &[Is(Property::LibraryCode)]),
    (Path, r"^(\./)?(runtime|sync|sort|slices|math|syscall|internal|os|fmt|time)/.*\.(go|s)$", &[Is(Property::LibraryCode)]),
    (Path, r"^/rustc/ | /\.cargo/(registry|git)/ | /(go(-[0-9.]+)?|golang)/(src/(runtime|sync|sort|math|syscall|internal|os|fmt|time)|pkg/mod)/ | /share/julia/", &[Is(Property::LibraryCode)]),
    (Path, r"^<frozen | /(site|dist)-packages/ | /lib(64)?/python[0-9.t]*/", &[Is(Property::LibraryCode)]),
    (Path, r"/(site|dist)-packages/_?(gpaw|pyscf|psi4|dedalus|pyfr|fluidsim|nbodykit)[/.]", &[Is(Property::Application)]),
    (FunctionOf(Program), "^(std|__gnu_cxx|Eigen|Kokkos|RAJA|boost|thrust|tbb)::", &[Is(Property::LibraryCode)]),

    // Prefixes. Spack ends a directory's name with a hash. Others are found by their files, in `merge/prefixes.rs`.
    (Path, r"^.*-[a-z2-7]{32}/ | ^/nix/store/[^/]+/ | ^/usr/local/src/conda/[^/]+/ | ^.*/(conda-bld|build_artifacts)/[^/]+/", &[Is(Property::Prefix)]),
    (Path, r"^.*/((ana|mini)conda[0-9]*|miniforge[0-9]*|mambaforge|micromamba|\.conda)/(envs/[^/]+/)? | ^/opt/[^/]+/", &[Is(Property::Prefix)]),
    (Path, r"^/usr/local/ | ^/usr/ | ^/lib(64)?/", &[Is(Property::Prefix)]),

    // Runtimes under other names, by what they export.
    (Export, r"^(P?MPI_Init | GOMP_barrier | __kmpc_barrier | omp_get_thread_num | (cu|hip|ze)Init | (cuda|hip)(Malloc|DeviceSynchronize) | cuCtxSynchronize | hsa_init)$", &[Is(Property::RuntimeEntry)]),
    (Export, "^P?MPIX?_", &[OwnedBy(Mpi)]),
    (Export, r"^(GOMP_|omp_|__kmpc_|_cray\$mt_)", &[OwnedBy(OpenMp)]),
    (Export, "^(cu|cuda|hip|ze)[A-Z]|^hsa_", &[OwnedBy(Gpu)]),

    // Runtimes that are linked into the program. MPI reserves `MPI_`, but `mpi_x_` is anyone's.
    (FunctionOf(Program), "^MPI_", &[OwnedBy(Mpi)]),
    (FunctionOf(Program), "^(GOMP_|gomp_|__kmp)", &[OwnedBy(OpenMp)]),
    (FunctionOf(Program), "^(__cudart[0-9]+$|libcudart_static_|cudart::)", &[OwnedBy(Gpu)]),
    (FunctionOf(Program), "^(__libc_start_(call_)?main|start_thread|clone3|__clone3?)$", &[OwnedBy(Libc)]),
    (FunctionOf(Program), "^(MPIR_|MPID|MPIC_|MPL_|ompi_|opal_|mca_)", &[Is(Property::LinkedInMpi)]),

    // Waits that are compiled into their caller, or into OpenBLAS.
    (FunctionOf(Program), "^std::(__1::)?(__atomic_wait|(barrier<.*>|latch)::(arrive_and_)?wait|counting_semaphore<.*>::acquire)|^exec_blas_async_wait$", &[Does(Detail::Barrier)]),
    (FunctionOf(Program), "^std::(__1::)?this_thread::sleep_", &[Is(Property::Sleep)]),

    // MPI. A tail call of `MPI_Finalize` leaves only the function that does its work on the stack.
    (FunctionOf(Mpi), "^MPI_", &[Is(Property::MpiInterface)]),
    (FunctionOf(Mpi), "^(MPI_Init|ompi_mpi_init|MPI[IR]_Init_thread)", &[Is(Property::MpiInit)]),
    (FunctionOf(Mpi), "(?i)send$", &[Is(Property::MpiSend)]),
    (Library, "^libuct_(cma|knem)(-[0-9a-f]+)?$", &[Is(Property::Copy)]),
    (FunctionOf(Mpi), "^uct_(cma|knem)_ep_tx$", &[Is(Property::Copy)]),
    (FunctionOf(Mpi), "^MPI_Comm_spawn", &[Is(Property::MpiSpawn)]),
    (FunctionOf(Mpi), "^MPI_(Init|Init_thread|Finalize|Session_init|Session_finalize)$", &[Does(Detail::StartUp)]),
    (FunctionOf(Mpi), "^(ompi_mpi_(instance_)?(init|finalize)|MPI[IRD]_(Init_thread|Finalize)(_impl)?)$", &[Does(Detail::StartUp)]),
    (FunctionOf(Mpi), "^(?i:p?mpi_(test|testall|testany|testsome|iprobe|improbe|request_get_status|win_test|parrived)(_|$))", &[Is(Property::MpiPoll)]),
    (FunctionOf(Mpi), "^(opal_progress|ompi_request_|ompi_coll_|mca_pml_|ucp_|MPIDI?_.*(?i:progress))", &[Is(Property::MpiProgress)]),
    (FunctionOf(Mpi), "^MPI_File_(open|close|sync|preallocate|seek_shared|set_(view|size|info|atomicity)|(read|write).*_(all|ordered)(_begin|_end)?(_c)?)$", &[Does(Detail::Collective), Is(Property::MpiCollectiveIo)]),
    (FunctionOf(Mpi), "^MPI_File_", &[Does(Detail::FileAccess)]),
    (FunctionOf(Mpi), "^MPI_(Win_|R?(?i:put|get|accumulate|get_accumulate)(_c)?$|Fetch_and_op|Compare_and_swap)", &[Does(Detail::OneSided)]),
    (FunctionOf(Mpi), "^MPI_(?i:reduce_local)", &[Does(Detail::Other)]),
    (FunctionOf(Mpi), "^MPI_.*(?i:barrier|bcast|gather|scatter|alltoall|reduce|scan)", &[Does(Detail::Collective)]),
    (FunctionOf(Mpi), "^MPI_(Comm_(i?dup|split|create|spawn)|(Cart|Graph|Dist_graph|Intercomm)_(create|sub|merge))", &[Does(Detail::Collective)]),
    (FunctionOf(Mpi), "^MPI_(?i:.*(send|recv|probe)|wait|test|start|pready|parrived|request_get)", &[Does(Detail::PointToPoint)]),

    // OpenMP runtimes.
    (FunctionOf(OpenMp), "critical|_lock|atomic|ordered|doacross", &[Does(Detail::Lock)]),
    (FunctionOf(OpenMp), "parallel|fork|teams", &[Does(Detail::Barrier), Is(Property::Fork)]),
    (FunctionOf(OpenMp), "taskwait|taskgroup|wait_deps", &[Is(Property::TaskWait)]),
    (FunctionOf(OpenMp), "barrier|_end|taskwait|taskgroup|reduce|copy", &[Does(Detail::Barrier)]),

    // libc, and the runtimes of C++ and Fortran.
    (FunctionOf(Libc), "^__", &[Is(Property::LibcVariant)]),
    (FunctionOf(Libc), "^_*(libc_|IO_(new_)?)?(
            p?(read|write)v?(64)?2? | open(at)?(64)? | creat | close | f(data)?sync | [fl]?(x?stat)(at)?(64)?
          | f?truncate(64)? | aio_(read|write|suspend)(64)? | unlink | rename | mkdir | lseek(64)? | sendfile | (posix_)?fallocate(64)?
          | f(open|close|read|write|flush|seeko?|puts|gets|putc|getc)(64)? | puts | putc(har)? | getc(har)?
          | getline | getdelim | v?[fd]?printf | (isoc[0-9]+_)?v?f?scanf
        )(_chk|_unlocked|_nocancel)?$", &[Does(Detail::FileAccess)]),
    (FunctionOf(Libc), "^_*(GI_+)?(libc_|IO_new_)?(f?open(at)?|creat|close|[fl]?x?stat(at|x)?|unlink(at)?|access|mkdir|rename|opendir)(64)?(_nocancel|_2)?$|^_gfortran_st_open$", &[Is(Property::Opens)]),
    (FunctionOf(Libc), "^(_gfortran_(st_(read|write|open|close|flush|rewind)|transfer_|flush)|for_(read|write|open|close))", &[Does(Detail::FileAccess)]),
    (FunctionOf(Libc), "std::(__1::)?(basic_)?(filebuf|[io]?fstream|__basic_file)|stdio_sync_filebuf|std::(endl|flush)", &[Does(Detail::FileAccess)]),
    (FunctionOf(Libc), "^_*(sched_yield|pthread_spin_lock)$", &[Does(Detail::Spinning)]),
    (FunctionOf(Libc), "^_*(pthread_(barrier_wait|cond_(timed|clock)?wait)|(new_)?sem_(timed|clock)?wait|cnd_(timed)?wait)|^std::.*(condition_variable::wait|_M_futex_wait)", &[Does(Detail::Barrier)]),
    (FunctionOf(Libc), "^_*(pthread_(timed|clock)?join|thrd_join)|^std::(__1::)?thread::join", &[Does(Detail::Join)]),
    (FunctionOf(Libc), "^_*(GI_+)?(pthread_(mutex_(timed|clock)?lock|rwlock_(rd|wr)lock)|mtx_lock|lll_lock_wait)", &[Is(Property::Mutex)]),
    (FunctionOf(Libc), "^_*(mem(cpy|move)|process_vm_(read|write)v)", &[Is(Property::Copy)]),
    (FunctionOf(Libc), "^syscall$", &[Is(Property::Futex)]),
    (FunctionOf(Libc), "^_*(GI_+)?(u?sleep|(clock_)?nanosleep|thrd_sleep|sched_yield|p?select|gfortran_sleep_.*)$", &[Is(Property::Sleep)]),

    // Launchers, as the kernel names them: cut to 15 bytes.
    (Executable, r"^(mpi(exec|run)(_mpt|_rsh)?|orterun|prterun|srun|aprun|jsrun|ibrun)(\.|$)", &[Is(Property::Launcher)]),
];

impl Detail {
    pub fn name(self) -> &'static str {
        match self {
            Self::PointToPoint => "point-to-point",
            Self::Collective => "collective",
            Self::OneSided => "one-sided",
            Self::FileAccess => "io",
            Self::StartUp => "start-up",
            Self::Barrier => "barrier",
            Self::Lock => "lock",
            Self::Idle => "idle",
            Self::Join => "join",
            Self::Spinning => "spinning",
            Self::Gil => "gil",
            Self::Other => "other",
        }
    }
}
