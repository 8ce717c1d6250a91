//! The ids of the functions that a host has named. All its processes share them.

use std::path::Path;
use std::sync::Arc;

use hpcrun_unwinder::{GeneratedFrame, PythonFunction};
use rustc_hash::FxHashMap;

use crate::collect::clock::unix_nanos;
use crate::model::Marker;
use crate::store::{NamedFunction, NamedKind, RawFrame};

/// The names of a host take at most about this many bytes. A program can make new functions without end.
const BYTE_LIMIT: usize = 64 << 20;
const OVERHEAD_BYTES: usize = 256;

#[derive(Default)]
pub struct Functions {
    ids: FxHashMap<NamedFunction, u32>,
    /// This spares the copying of names at each sample.
    of_python: FxHashMap<Arc<PythonFunction>, u32>,
    bytes: usize,
    /// Those that the journal does not have yet.
    pub new: Vec<(u32, NamedFunction)>,
}

fn frame(function: Option<u32>, line: u32) -> RawFrame {
    function.map_or(RawFrame::Marker(Marker::TooManyPaths), |function| RawFrame::Named {
        function,
        line,
    })
}

impl Functions {
    fn id(
        &mut self,
        kind: NamedKind,
        name: String,
        file: String,
        variant: u32,
        seen: u64,
    ) -> Option<u32> {
        let function = NamedFunction { kind, name, file, variant, seen: 0 };
        self.ids.get(&function).copied().or_else(|| {
            let id = (self.bytes < BYTE_LIMIT).then_some(self.ids.len() as u32)?;
            self.bytes += OVERHEAD_BYTES + function.name.len() + function.file.len();
            self.new.push((id, NamedFunction { seen, ..function.clone() }));
            self.ids.insert(function, id);
            Some(id)
        })
    }

    pub fn generated(&mut self, own: GeneratedFrame, is_inlined: bool) -> RawFrame {
        let kind = if is_inlined { NamedKind::Inlined } else { NamedKind::Generated };
        let (file, line) =
            own.line.map(|(file, line)| (file.to_string(), line)).unwrap_or_default();
        frame(self.id(kind, own.name, file, own.variant, unix_nanos()), line)
    }

    /// The `process` is given as the folder in which it works, and its start.
    pub fn python(
        &mut self,
        function: &Arc<PythonFunction>,
        line: u32,
        process: Option<(&Path, u64)>,
    ) -> RawFrame {
        if let Some(&id) = self.of_python.get(function) {
            return frame(Some(id), line);
        }
        let is_relative = function.has_relative_file();
        let folder = process.filter(|_| is_relative).map(|own| own.0);
        let file = folder.unwrap_or(Path::new("")).join(&function.file).to_string_lossy().into();
        let seen = process.map(|own| own.1).filter(|&start| start > 0).unwrap_or_else(unix_nanos);
        let id =
            self.id(NamedKind::Interpreted, function.name.clone(), file, function.first_line, seen);
        self.of_python.extend(id.filter(|_| !is_relative).map(|id| (function.clone(), id)));
        frame(id, line)
    }
}
