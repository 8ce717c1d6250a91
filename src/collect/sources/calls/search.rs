//! Finding MPI's entry points in each process, and those of them that its program names.

use std::collections::BTreeSet;
use std::sync::Arc;

use hpcrun_unwinder::{ElfFile, ImageId, Indexer, Pending};
use rustc_hash::FxHashMap;

use crate::collect::mpi::{Call, Library, MappedImage, Symbols};
use crate::collect::tasks::Tasks;

/// The images of one program, and how many of them have been examined.
struct Mapped {
    program: u32,
    images: Vec<MappedImage>,
    examined: usize,
}

pub struct Search {
    indexer: Indexer,
    symbols: FxHashMap<ImageId, Pending<Symbols>>,
    processes: FxHashMap<i32, Mapped>,
}

impl Search {
    pub fn new(indexer: Indexer) -> Self {
        Self { indexer, symbols: FxHashMap::default(), processes: FxHashMap::default() }
    }

    pub fn note_mapping(
        &mut self,
        pid: i32,
        program: u32,
        mapped: MappedImage,
        elf: &Arc<ElfFile>,
    ) {
        self.symbols.entry(mapped.image).or_insert_with(|| {
            let elf = elf.clone();
            self.indexer.start(move || Symbols::read(&elf))
        });
        let new = || Mapped { program, images: Vec::new(), examined: 0 };
        let own = self.processes.entry(pid).or_insert_with(new);
        if own.program != program {
            *own = new();
        }
        if own.images.iter().all(|known| (known.image, known.bias) != (mapped.image, mapped.bias)) {
            own.images.push(mapped);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.processes.values().any(|own| own.examined < own.images.len())
    }

    /// For each process with MPI of which there is news, the entry points that it names. It gets its library
    /// at the first time.
    pub fn news(&mut self, tasks: &mut Tasks) -> Vec<(i32, BTreeSet<Call>)> {
        let mut news = Vec::new();
        self.processes.retain(|&pid, own| {
            let process = tasks.processes.get_mut(&pid);
            let Some(process) =
                process.filter(|known| known.program == own.program && known.is_alive())
            else {
                return false;
            };
            let symbols = |own: &MappedImage| self.symbols.get(&own.image)?.get();
            let more = own.images[own.examined..].iter().map_while(symbols).count();
            own.examined += more;
            if let Some(main) = tasks.threads.get(&pid).filter(|_| more > 0) {
                let read =
                    own.images[..own.examined].iter().filter_map(|own| Some((own, symbols(own)?)));
                let read: Vec<_> = read.collect();
                if process.mpi.is_none() {
                    process.mpi = Library::among(&read, main.record.rank.rank.0).map(Arc::new);
                    process.is_unpublished = true;
                }
                news.extend(process.mpi.as_ref().map(|library| (pid, library.named_by(&read))));
            }
            true
        });
        news
    }
}
