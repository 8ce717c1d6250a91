//! Turning what compilers call a function into what the source calls it.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use cpp_demangle::DemangleOptions;
use regex::Regex;
use rustc_hash::FxBuildHasher;

use super::short::short_name;
use super::source::{FunctionName, Region};

/// The name of a Fortran main program whose own name is not recorded.
pub const MAIN_PROGRAM: &str = "main program";

macro_rules! pattern {
    ($name:ident = $text:literal) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).expect("it is fixed"));
    };
}

// GCC, clang, flang and Intel's LLVM compilers append these to the host function's name.
pattern!(
    REGION = r"(\._omp_fn|\.omp_outlined|\.omp_task_entry|\.\.omp_par|\.DIR\.OMP)[^0-9]*([0-9]*)"
);
pattern!(CLASSIC_INTEL_REGION = r"^L_(.+)_[0-9]+__par_(?:region|loop|section)([0-9]+)");
pattern!(TARGET_REGION = r"^__omp_offloading_[0-9a-f]+_[0-9a-f]+_(.+)_l([0-9]+)(?:_debug__)?$");
// Optimisers' copies and parts, gfortran's contained procedures, and symbol versions.
pattern!(
    SUFFIX = r"(\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized|abi0|[0-9]+))+$|@.*$"
);
pattern!(MPI_ENTRY = r"^(?:P?MPI_([A-Z][a-z_0-9]*)|pmpi_([a-z_0-9]+?)_{0,2}|ompi_([a-z_0-9]+)_f)$");
// The MPI standard fixes these names for `use mpi_f08`. MPICH adds the `r` and the `_large`.
pattern!(MPI_F08_ENTRY = r"^(?i:p?mpir?_([a-z_0-9]+?)(?:_c)?_f08(?:ts)?(?:_large)?_{0,2})$");

/// A function's name, or an OpenMP region's.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Name {
    /// For a region, the name of its host function, which may be unknown and empty.
    pub text: String,
    /// The compiler's number for the region.
    pub region: Option<String>,
    /// Differs between overloads.
    pub variant: u32,
    pub parameters: String,
}

impl Name {
    pub fn plain(text: String) -> Self {
        Self { text, region: None, variant: 0, parameters: String::new() }
    }

    /// The whole name, where there is no line to place a region by.
    pub fn without_lines(self) -> FunctionName {
        self.with_directive(None, None)
    }

    /// The whole name, given what debug information knows of a region.
    pub fn with_directive(
        self,
        host: Option<String>,
        directive: Option<(&str, u32)>,
    ) -> FunctionName {
        let Self { text, region, variant, parameters } = self;
        let Some(number) = region else {
            return FunctionName { text, variant, parameters, ..FunctionName::default() };
        };
        let host = host.unwrap_or(text);
        let directive =
            directive.map(|(path, line)| (path.rsplit('/').next().unwrap_or(path).into(), line));
        let place = match &directive {
            Some((file, line)) => format!("{file}:{line}"),
            None => format!("region {number}"),
        };
        let text = Region::name(&host, &place);
        let region = Some(Region { host, directive });
        FunctionName { text, variant, region, ..FunctionName::default() }
    }
}

fn split_region(symbol: &str) -> (&str, Option<String>) {
    let number = |digits: &str| Some(if digits.is_empty() { "0" } else { digits }.to_owned());
    if let Some(found) = REGION.captures(symbol) {
        return (&symbol[..found.get_match().start()], number(&found[2]));
    }
    let found = CLASSIC_INTEL_REGION.captures(symbol).or_else(|| TARGET_REGION.captures(symbol));
    match found.map(|found| found.extract()) {
        Some((_, [host, digits])) => (host, number(digits)),
        None => (symbol, None),
    }
}

/// Reads a linker symbol. Intel's `module_mp_name_` is a legal name to other compilers.
pub(super) fn from_symbol(symbol: &str, may_be_intel: bool) -> Name {
    let (host, region) = split_region(symbol);
    let host = &*SUFFIX.replace(host, "");
    let host = host.strip_prefix("__GI_").unwrap_or(host);
    let name = rust(host).map(Name::plain).or_else(|| cpp(host)).unwrap_or_else(|| {
        let text = mpi(host).or_else(|| fortran(host, may_be_intel));
        Name::plain(text.unwrap_or_else(|| host.to_owned()))
    });
    Name { region, ..name }
}

/// The name in the source of the function that has this linker `symbol`.
pub(crate) fn name_of_symbol(symbol: &str) -> String {
    from_symbol(symbol, false).text
}

/// Some templates are beyond the demangler.
pub(super) fn is_readable(symbol: &str) -> bool {
    !from_symbol(symbol, false).text.starts_with("_Z")
}

/// Reads a name from debug information, where `scope` is the qualified name of what holds it.
pub(super) fn from_source(name: &str, scope: Option<&str>, is_fortran: bool) -> Name {
    // GCC puts a region's symbol where its name belongs, and flang the main program's.
    if split_region(name).1.is_some() || name == "_QQmain" {
        return from_symbol(name, false);
    }
    // gfortran calls the body that a procedure's `ENTRY` points share `master.0.name`.
    let name = name
        .strip_prefix("master.")
        .and_then(|rest| rest.split_once('.'))
        .map_or(name, |(_, name)| name);
    // It calls a submodule `module.submodule`.
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let name = if is_fortran { name.replace('.', "::") } else { name.to_owned() };
    Name::plain(match scope {
        Some(scope) => format!("{scope}::{name}"),
        None => mpi(&name).unwrap_or(name),
    })
}

fn rust(symbol: &str) -> Option<String> {
    // A legacy Rust symbol is a C++ one that ends in a hash.
    let has_hash =
        symbol.len().checked_sub(20).and_then(|at| symbol.get(at..at + 3)) == Some("17h");
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    (has_hash || symbol.starts_with("_R")).then(|| format!("{demangled:#}"))
}

fn cpp(symbol: &str) -> Option<Name> {
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok())??;
    let options = DemangleOptions::new().no_return_type();
    let whole = parsed.demangle_with_options(&options).unwrap_or(symbol.into());
    let text = parsed.demangle_with_options(&options.no_params()).ok()?;
    // A method's qualifiers belong to its parameters.
    let qualifiers = [" &&", " &", " volatile", " const"];
    let text = qualifiers.iter().fold(&*text, |text, end| text.strip_suffix(end).unwrap_or(text));
    Some(Name {
        variant: FxBuildHasher.hash_one(&whole) as u32,
        parameters: short_name(whole.strip_prefix(text).unwrap_or_default()),
        ..Name::plain(text.into())
    })
}

/// MPI libraries export each entry point under several names.
fn mpi(symbol: &str) -> Option<String> {
    let found = MPI_F08_ENTRY.captures(symbol).or_else(|| MPI_ENTRY.captures(symbol))?;
    let (first, rest) = found.iter().skip(1).flatten().next()?.as_str().split_at(1);
    Some(format!("MPI_{}{}", first.to_uppercase(), rest.to_lowercase()))
}

fn fortran(symbol: &str, may_be_intel: bool) -> Option<String> {
    if matches!(symbol, "MAIN__" | "MAIN_" | "_QQmain") {
        return Some(MAIN_PROGRAM.into());
    }
    let parts: Vec<&str> = if let Some(flang) = symbol.strip_prefix("_Q") {
        // Fortran names are lower case, and these capitals say what kind each is.
        let is_procedure = flang.contains('P') && flang.starts_with(['M', 'F', 'P']);
        is_procedure.then(|| flang.split(['M', 'S', 'F', 'P']).collect())?
    } else if let Some((module, name)) =
        symbol.strip_prefix("__").and_then(|s| s.split_once("_MOD_"))
    {
        module.split('.').chain([name]).collect()
    } else {
        let intel = symbol.strip_suffix('_').filter(|_| may_be_intel)?;
        let (module, name) = intel.split_once("_mp_").unwrap_or(("", intel));
        let parts = module.split('.').chain(name.split("_IP_"));
        (!module.is_empty() || name.contains("_IP_")).then(|| parts.collect())?
    };
    Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(symbol: &str) -> String {
        from_symbol(symbol, true).without_lines().text
    }

    #[test]
    fn fortran_names_of_three_compilers_read_alike() {
        for symbol in ["__heat_MOD_relax", "heat_mp_relax_", "_QMheatPrelax"] {
            assert_eq!(shown(symbol), "heat::relax");
        }
        for symbol in ["__heat.grid_MOD_relax", "heat.grid_mp_relax_", "_QMheatSgridPrelax"] {
            assert_eq!(shown(symbol), "heat::grid::relax");
        }
        for symbol in ["heat_mp_relax_IP_inner_", "_QMheatFrelaxPinner"] {
            assert_eq!(shown(symbol), "heat::relax::inner");
        }
        for symbol in ["MAIN__", "_QQmain"] {
            assert_eq!(shown(symbol), "main program");
        }
        assert_eq!(shown("inner.0"), "inner");
        assert_eq!(shown("_QPsolve"), "solve");
    }

    #[test]
    fn names_that_only_look_mangled_stay() {
        for symbol in ["dgemm_", "set_mp_level", "_Quit", "mpi_setup_", "MPIR_Barrier", "i", "_Z"] {
            assert_eq!(shown(symbol), symbol);
        }
        assert_eq!(from_symbol("calc_mp_energy_", false).text, "calc_mp_energy_");
    }

    #[test]
    fn regions_are_named_after_their_host() {
        assert_eq!(shown("solve._omp_fn.3"), "solve [omp region 3]");
        assert_eq!(shown("_Z5solvei._omp_fn.1.cold"), "solve [omp region 1]");
        assert_eq!(shown("solve.omp_outlined_debug__.2"), "solve [omp region 2]");
        assert_eq!(shown(".omp_outlined..32"), "[omp region 32]");
        assert_eq!(shown("__omp_offloading_fe00_9c_solve_l7_debug__"), "solve [omp region 7]");
        assert_eq!(shown("_QMheatPrelax..omp_par"), "heat::relax [omp region 0]");
        assert_eq!(shown("L_heat_mp_relax__10__par_loop0_2_0"), "heat::relax [omp region 0]");
        let placed = from_symbol("__heat_MOD_relax._omp_fn.0", true)
            .with_directive(None, Some(("/src/regions.f90", 10)));
        assert_eq!(placed.text, "heat::relax [omp regions.f90:10]");
        let directive = Some(("regions.f90".into(), 10));
        assert_eq!(placed.region, Some(Region { host: "heat::relax".into(), directive }));
    }

    #[test]
    fn copies_of_a_function_share_its_name_and_overloads_differ() {
        assert_eq!(shown("_ZN4Pair7computeEii.isra.0.cold"), "Pair::compute");
        assert_eq!(shown("_ZNK4Pair4sizeEv"), "Pair::size");
        assert_eq!(shown("memcpy@@GLIBC_2.14"), "memcpy");
        assert_eq!(shown("_ZN4demo4spin17h0123456789abcdefE.llvm.77"), "demo::spin");
        assert_eq!(from_symbol("_ZNK4Pair4sizeEi", true).parameters, "(int) const");
        assert_ne!(from_symbol("_Z1fi", true).variant, from_symbol("_Z1fd", true).variant);
    }

    #[test]
    fn mpi_entry_points_have_one_name() {
        for symbol in [
            "PMPI_Type_size",
            "MPI_Type_size",
            "pmpi_type_size__",
            "ompi_type_size_f",
            "mpi_type_size_f08_",
            "pmpir_type_size_f08ts_",
            "mpi_type_size_f08_large_",
            "MPI_Type_size_f08",
        ] {
            assert_eq!(shown(symbol), "MPI_Type_size");
        }
    }
}
