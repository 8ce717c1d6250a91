//! Finding the directories into which conda, Spack, EasyBuild or a module has installed software.
//!
//! This needs the job's file system and environment, so the merge does it, and the profile keeps the result.

use std::collections::BTreeSet;
use std::path::Path;

use rustc_hash::FxHashSet;

use crate::model::{Code, Host};

/// What each installer leaves in a prefix. A home directory can have `.spack` and `easybuild` too.
const MARKERS: [&str; 4] =
    ["conda-meta", ".spack/spec.json", ".spack/spec.yaml", "easybuild/reprod"];

#[derive(Default)]
pub struct PrefixSearch {
    seen: FxHashSet<String>,
}

impl PrefixSearch {
    /// Adds to `code` the prefixes of the paths that were not there at the last call.
    pub fn update(&mut self, code: &mut Code, hosts: &[Host]) {
        let settings = hosts.iter().flat_map(|host| &host.settings);
        let lists = settings.filter(|(name, _)| name == "LOADEDMODULES");
        // The module `fftw/3.3.10` is nearly always installed in a directory of that name.
        let loaded = lists.flat_map(|(_, list)| list.split(':')).filter(|name| name.contains('/'));
        let loaded: BTreeSet<_> = loaded.map(|name| format!("/{}/", name.to_lowercase())).collect();
        let modules = code.modules.iter().map(|module| &module.path);
        let paths = modules.chain(code.files.iter().map(|file| &file.path));
        for path in paths.filter(|path| path.starts_with('/')) {
            let directories = path.rmatch_indices('/').map(|(end, _)| &path[..=end]);
            for directory in directories.take_while(|&own| self.seen.insert(own.into())) {
                let is_prefix = loaded.iter().any(|name| directory.to_lowercase().ends_with(name))
                    || MARKERS.iter().any(|marker| Path::new(directory).join(marker).exists());
                if is_prefix && !code.prefixes.iter().any(|known| known == directory) {
                    code.prefixes.push(directory.into());
                }
            }
        }
    }
}
