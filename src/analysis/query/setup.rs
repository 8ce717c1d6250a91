//! What a run was built with, and what it ran on.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Cpus, Id, Profile};

pub struct Binary<'a> {
    pub path: &'a str,
    pub build_id: &'a str,
    /// The compilers of the sampled functions, with their flags where those are recorded.
    pub compilers: BTreeSet<&'a str>,
    /// The binary is the program, or a library other than MPI, the OpenMP runtime and libc.
    pub is_users: bool,
}

pub struct Setup<'a> {
    pub cpus: BTreeSet<&'a str>,
    pub binaries: Vec<Binary<'a>>,
    /// Each variable's values, which can differ between ranks.
    pub variables: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The ranks, and the numbers of the workers, that are bound to each set of CPUs.
    pub binding: BTreeMap<&'a Cpus, [BTreeSet<u32>; 2]>,
}

pub fn setup(profile: &Profile) -> Setup<'_> {
    let (code, machine) = (&profile.code, &profile.code.machine);
    let own = code.functions.iter().filter(|function| function.origin.is_users());
    let own: BTreeSet<_> = own.filter_map(|function| function.module).collect();
    let binaries = machine.builds.iter().map(|(module, build_id)| Binary {
        path: &code.modules[module.index()].path,
        build_id,
        compilers: BTreeSet::new(),
        is_users: own.contains(module),
    });
    let cpus =
        profile.hosts.iter().map(|host| host.cpu.model.as_str()).filter(|model| !model.is_empty());
    let mut setup = Setup {
        cpus: cpus.collect(),
        binaries: binaries.collect(),
        variables: BTreeMap::new(),
        binding: BTreeMap::new(),
    };
    for routine in &machine.routines {
        let compiler =
            routine.compiler.map(|compiler| machine.compilers[compiler as usize].as_str());
        setup.binaries[routine.build as usize].compilers.extend(compiler);
    }
    setup
        .binaries
        .sort_by_key(|binary| (binary.compilers.is_empty(), !binary.is_users, binary.path));
    for (name, value) in profile.hosts.iter().flat_map(|host| &host.settings) {
        setup.variables.entry(name).or_default().insert(value);
    }
    for thread in
        profile.threads.iter().filter(|thread| !thread.is_helper && thread.cpus != Cpus::default())
    {
        let [ranks, numbers] = setup.binding.entry(&thread.cpus).or_default();
        ranks.insert(thread.rank.0);
        numbers.insert(thread.number);
    }
    setup
}
