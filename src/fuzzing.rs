//! What the fuzzer and the property tests feed with any bytes. None of it may panic, hang or run out of memory.

use std::ffi::OsString;
use std::fs;
use std::io::Cursor;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hpcrun_sampler::{Body, Catalogue, CounterPlan, Machine};
use hpcrun_unwinder::{
    AddressSpace, DebugSearch, ElfFile, ElfSymbols, Ending, Frame, History, ImageAddress, ImageId,
    Interpreter, JitDescriptor, LiveMemory, OuterFrames, Process, Python, PythonReader, StackFrame,
    SymbolFile, SymbolSource, ThreadState, Trust, Unwinder,
};
use indicatif::ProgressBar;

use crate::analysis::{self, By, Order, Selection, Shape};
use crate::model::Profile;
use crate::store::{Directory, NameSettings, unpacked};
use crate::{launch, merge, view};

/// Takes any bytes.
pub type Target = fn(&[u8]);

/// Each by the name that `scripts/fuzz` knows it by.
pub const TARGETS: [(&str, Target); 8] = [
    ("rings", rings),
    ("journal", journal),
    ("profile", profile),
    ("launcher", launcher),
    ("events", events),
    ("image", image),
    ("python", python),
    ("generated", generated),
];

fn rings(bytes: &[u8]) {
    let (first, second) = bytes.split_at(bytes.len() / 16 * 8);
    hpcrun_sampler::replay(&[first, second], 1000, |record| {
        if let Body::Sample(sample) = record.body {
            assert!(sample.stack.len() + 8 * sample.kernel_addresses().count() <= bytes.len());
        }
    });
}

fn show(profile: &Profile) {
    for time in [None, Some(1..u64::MAX)] {
        let Ok(selected) = (Selection { time, ..Selection::default() }).apply(profile) else {
            continue;
        };
        let screen = view::Screen { width: Some(80), has_colour: false };
        let output =
            &mut view::Output { out: &mut std::io::sink(), format: view::Format::Table, screen };
        _ = view::summary(output, &selected, &analysis::summarise(&selected), &[], &[], None);
        _ = view::diagnosis(output, &selected, &analysis::diagnose(&selected, None), 10);
        for by in [By::Line, By::Loop, By::Thread] {
            _ = view::report(output, &selected, by, &analysis::rank_by(&selected, by));
        }
        _ = analysis::annotate(&selected, None, None)
            .map(|files| view::annotate(output, &selected, &files));
        _ = analysis::annotate_assembly(&selected, None, None)
            .map(|code| view::assembly(output, &selected, &code));
        _ = view::flame_graph(
            &selected,
            &analysis::calls(&selected, Shape::default(), Order::Name),
            false,
        );
    }
}

/// Checksums and compression would stop nearly every change, so `bytes` are also tried as the
/// [`unpacked`] form of a file.
fn with_file(name: &str, bytes: &[u8], read: impl Fn(&Directory)) {
    let folder = tempfile::tempdir().expect("a directory can be made");
    for bytes in [bytes, &unpacked::pack(bytes)] {
        fs::write(folder.path().join(name), bytes).expect("there is room");
        read(&Directory::at(folder.path()));
    }
}

fn load(directory: &Directory) {
    _ = merge::load(directory, &ProgressBar::hidden()).inspect(show);
}

fn journal(bytes: &[u8]) {
    with_file("a.journal", bytes, |directory| {
        load(directory);
        merge::Follower::new(directory, NameSettings::default()).read_on();
    });
}

fn profile(bytes: &[u8]) {
    with_file("profile", bytes, load);
}

/// A word for each line, and after a zero the text of the launch file that `FILE` names.
fn launcher(bytes: &[u8]) {
    let (mut parts, file) = (
        bytes.splitn(2, |&byte| byte == 0),
        tempfile::NamedTempFile::new().expect("it can be made"),
    );
    let words = parts.next().unwrap_or_default().split(|&byte| byte == b'\n');
    fs::write(&file, parts.next().unwrap_or_default()).expect("there is room");
    // No other file is ours to read.
    let words = words.filter(|word| !word.contains(&b'/'));
    let words = words.map(|word| {
        if word == b"FILE" { file.path().into() } else { OsString::from_vec(word.into()) }
    });
    launch::wrap_as_each(&["launcher".into()].into_iter().chain(words).collect::<Vec<_>>());
}

fn events(bytes: &[u8]) {
    thread_local!(static HOST: (Catalogue, Option<Machine>) = (Catalogue::of_this_host(), Machine::read().ok()));
    let names =
        hpcrun_sampler::split_event_list(&String::from_utf8_lossy(bytes)).unwrap_or_default();
    HOST.with(|(catalogue, machine)| {
        _ = machine.as_ref().map(|machine| CounterPlan::new(catalogue, machine, &names, 499))
    });
}

/// A process whose memory is these bytes, over and over.
struct Repeated<'a>(&'a [u8]);

impl LiveMemory for Repeated<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes =
            self.0[address as usize % self.0.len().max(1)..].iter().chain(self.0.iter().cycle());
        buffer.iter_mut().zip(bytes).map(|(place, byte)| *place = *byte).count()
    }
}

/// An ELF file, whose bytes also serve as the stack, at addresses throughout it.
fn image(bytes: &[u8]) {
    const PLACES: u64 = 64;
    const STACK: u64 = 1 << 40;
    let (Ok(elf), Ok(again)) = (ElfFile::from_bytes(bytes), ElfFile::from_bytes(bytes)) else {
        return;
    };
    let (mut unwinder, mut space, length) =
        (Unwinder::default(), AddressSpace::default(), bytes.len() as u64);
    let image = unwinder.add_image(Some(Arc::new(elf)));
    let bias = unwinder.map(&mut space, 0..length, 0, image);
    let mut symbols = ElfSymbols::new(Path::new(""), None, Some(again), &DebugSearch::default());
    let words = bytes.as_chunks().0.iter().take(512).map(|word| u64::from_le_bytes(*word) % length);
    let stack: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
    let (mut copier, memory) = (unwinder.copier(), Repeated(&stack));
    for pc in (0..PLACES).map(|place| place * length / PLACES) {
        let thread = ThreadState { pc, general: &std::array::from_fn(|_| STACK), stack: &stack };
        let (copied, none) = (copier.copy(&space, &memory, 0, thread), Default::default());
        let outer =
            OuterFrames::Read { at_sample: copied.pieces.as_ref().unwrap_or(&none), earlier: None };
        unwinder.walk(
            Process { space: &space, memory: Some(&memory) },
            thread,
            outer,
            &mut Vec::new(),
        );
        symbols.place(ImageAddress(pc.wrapping_sub(bias)));
        let around = symbols.surroundings(ImageAddress(pc.wrapping_sub(bias)));
        around
            .and_then(|around| symbols.listing(around.routine))
            .inspect(|listing| _ = listing.disassemble());
    }
}

/// The memory of a Python. Its first byte chooses the version.
fn python(bytes: &[u8]) {
    let Some(interpreter) =
        Interpreter::without_code(9 + bytes.first().map_or(0, |own| own % 8), bytes)
    else {
        return;
    };
    let (python, mut reader) =
        (Arc::new(Python::new(interpreter.into(), ImageId(0), 0)), PythonReader::default());
    let code = Frame { image: ImageId(0), address: ImageAddress(0) };
    let native = [0, 1 << 10, 1 << 20].map(|sp| StackFrame { code, sp });
    for _ in 0..2 {
        let stack = reader.read(&python, &Repeated(bytes), 1, 0..u64::MAX);
        stack.inspect(|stack| _ = stack.join(&native, Ending::Whole(Trust::Exact)));
    }
}

/// A perf map, a jitdump, and an object for GDB.
fn generated(bytes: &[u8]) {
    const HEAD: u64 = 64;
    let (mut history, deadline) = (History::default(), Instant::now() + Duration::from_secs(10));
    for file in [SymbolFile::perf_map, SymbolFile::jitdump] {
        file(Cursor::new(bytes.to_vec())).poll(&mut history, 0..=u64::MAX, deadline);
    }
    let list = [1, 24, 24, 0, 0, HEAD, bytes.len() as u64, 0].map(u64::to_le_bytes).concat();
    let memory = [&list, bytes].concat();
    for descriptor in [0, HEAD] {
        JitDescriptor::at(descriptor).poll(&Repeated(&memory), &mut history, 0..=1, deadline);
    }
    let found = (0..1 << 14).step_by(61).filter_map(|address| history.find(address, u64::MAX));
    found.for_each(|(symbol, offset)| _ = symbol.frames(offset, Some(&Repeated(&memory))));
}

/// A Python 3.11 with one frame. The objects overlap where their fields do not.
fn python_seed() -> Vec<u8> {
    let [interpreter, state, cframe, frame, code, text, table] = [8, 16, 40, 48, 64, 96, 112];
    let mut words = [0u64; 160];
    for (place, value) in [
        (0, 2),
        (5, 8 * interpreter),
        (interpreter + 2, 8 * state),
        (state + 7, 8 * cframe),
        (cframe + 1, 8 * frame),
        (cframe + 2, 8 * 120),
        (frame + 4, 8 * code),
        (frame + 7, 8 * code + 184),
        (frame + 8, 1 << 32),
        (code + 1, 8 * text),
        (code + 9, 1),
        (code + 14, 8 * text),
        (code + 16, 8 * text),
        (code + 17, 8 * table),
        (text + 2, 4),
        (text + 3, 8 * (text + 6)),
        (text + 4, 0b110_0100),
        (text + 6, u32::from_le_bytes(*b"code").into()),
        (table + 2, 3),
        (table + 4, 0xd8),
    ] {
        words[place as usize] = value;
    }
    words.map(u64::to_le_bytes).concat()
}

/// Good inputs for a target to start from. `frozen` is the folder of the stored profiles.
pub fn seeds(target: &str, frozen: &Path) -> Vec<Vec<u8>> {
    let files = |part: &str| {
        let folders = ["x86-64", "aarch64"].map(|name| frozen.join(name).join(part));
        let entries = folders
            .into_iter()
            .flat_map(|folder| fs::read_dir(folder).expect("it is there").flatten());
        entries.filter_map(|entry| {
            Some((entry.file_name().into_string().ok()?, fs::read(entry.path()).ok()?))
        })
    };
    let stored = || {
        files("run").filter(|file| file.0.ends_with(target)).map(|file| unpacked::unpack(&file.1))
    };
    let lines = |lines: &[&str]| {
        lines.iter().map(|line| line.replace(' ', "\n").replace('~', " ").into()).collect()
    };
    match target {
        "journal" | "profile" => stored().collect(),
        "image" => files("run/images").map(|file| file.1).collect(),
        "python" => vec![python_seed()],
        "generated" => {
            let dump = [0x1_4a69_5444, 40, 0, 0, 0, 64 << 32, 5, 0, 0, 0x100, 0x80, 0, 0x66];
            let files = files("run/images").map(|file| file.1);
            files
                .chain([dump.map(u64::to_le_bytes).concat(), "100 80 julia_f_1\n".into()])
                .collect()
        }
        "launcher" => lines(&[
            "-n 2 --mca a b -x A=1 ./app in : -host h -np=1 -wdir d app -- x",
            "-configfile FILE\0-n~2~-env~A~b~app~x #~no -n~1~app",
            "-lN2 --ntasks 4 --multi-prog FILE\x000-1,3~app~%t *~\\ app",
            "--app FILE\0-np~1~app",
        ]),
        "events" => lines(&[
            "PAPI_TOT_CYC,~page-faults:u,cache,r01c2",
            "cpu/event=0x3c,umask=1,inv/k,software/config=2/",
        ]),
        // A sample with two kernel frames and a stack, then a mapping.
        _ => {
            let sample =
                [&[9 | 248 << 48, 0, 7, 5, 2, 1, 2, 2][..], &[0; 17], &[32, 1, 2, 3, 4, 24]]
                    .concat();
            let mapping = [10 | 104 << 48, 7, 4096, 4096, 0, 1, 2, 0, 0, 0x612f, 7, 6, 0];
            vec![
                [&sample[..], &mapping]
                    .concat()
                    .repeat(2)
                    .into_iter()
                    .flat_map(u64::to_ne_bytes)
                    .collect(),
            ]
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    #[test]
    fn changed_inputs_are_read_or_refused() {
        let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen");
        for (name, target) in TARGETS {
            let seeds = seeds(name, &frozen);
            assert!(!seeds.is_empty(), "{name}");
            let config = ProptestConfig {
                rng_seed: RngSeed::Fixed(1),
                cases: if seeds[0].len() < 1000 { 200 } else { 50 },
                failure_persistence: None,
                ..Default::default()
            };
            let inputs =
                (any::<Index>(), prop::collection::vec((any::<Index>(), any::<u8>()), 1..4));
            let result = TestRunner::new(config).run(&inputs, |(seed, changes)| {
                let mut bytes = seed.get(&seeds).clone();
                changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
                target(&bytes);
                Ok(())
            });
            assert!(result.is_ok(), "{name}: {result:?}");
        }
    }
}
