//! Hang analysis: finds where each rank is at present, and groups the ranks that are in one place.
//!
//! A thread is where it spent most of the last second. A computing thread's place is its function,
//! since it moves from line to line. A waiting thread's place includes the user's line, so that two
//! barriers are told apart. Earlier seconds are then examined one by one, to tell how long the
//! thread has stayed. In a hung job, the small groups are usually the ones to look at.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::category::{Category, Class, State};
use super::selected::{Selected, Split};
use super::source_lines::attribute_lines;
use crate::model::{FunctionId, Id, NodeId, SourceLine, Thread};

/// The longest stay that is reported, in seconds. A live profile remembers little more.
pub const LONGEST_STAY: u32 = 10;
/// With this share of a second in one place, a thread has stayed there.
const STEADY: f64 = 0.95;
/// A thread that is this many seconds behind the rest of its rank has ended.
const ENDED_AFTER: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Occupation {
    Computing,
    Io,
    Spinning,
    Blocked,
    /// Its host has stopped writing, so it may have moved on.
    Silent,
    Ended,
    /// No sample of the thread has arrived lately, or ever.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stay {
    /// The thread is moving, and spent this share of the last second in the place.
    Share(f64),
    Seconds(u32),
}

/// A function of the program, of MPI or of OpenMP. A thread that is not computing also has the
/// program's line.
type CodeLocation = (FunctionId, Option<SourceLine>);

pub struct HangGroup {
    /// The numbers of the ranks, or of a single rank's threads, in ascending order.
    pub members: Vec<u32>,
    pub occupation: Occupation,
    pub place: Option<CodeLocation>,
    /// The shortest stay of any member.
    pub stay: Stay,
    /// The first member's stack, outermost first, from the program's first frame on.
    pub stack: Vec<CodeLocation>,
}

/// Where one thread spent most of one second, and the heaviest path there.
#[derive(Clone, Copy)]
struct Observation {
    place: CodeLocation,
    share: f64,
    node: NodeId,
}

fn occupation(class: &Class) -> Occupation {
    match class.purpose {
        _ if class.state == State::Blocked => Occupation::Blocked,
        Category::Mpi | Category::OpenMp | Category::Blocked | Category::Gpu => {
            Occupation::Spinning
        }
        Category::Io => Occupation::Io,
        _ => Occupation::Computing,
    }
}

struct Locator<'a> {
    selected: &'a Selected<'a>,
    /// For each path of the profile, an index into `places`.
    place_of: Vec<Option<usize>>,
    places: Vec<CodeLocation>,
    /// Scratch space for the nanoseconds in each place. All are 0 between uses.
    sums: Vec<u64>,
    ticks_per_second: u32,
}

impl<'a> Locator<'a> {
    fn new(selected: &'a Selected<'a>) -> Self {
        let (attributions, code) = (attribute_lines(selected), selected.code);
        let (mut places, mut positions) = (Vec::new(), FxHashMap::default());
        let place_of = selected.placed.iter().zip(&selected.classes).map(|(placed, class)| {
            let node = selected.without_state(placed.as_ref()?.node).index();
            let leaf = code.location(selected.nodes[node].label).function;
            let place = match attributions[node] {
                Some(attribution) if occupation(class) == Occupation::Computing => {
                    (attribution.function, None)
                }
                Some(attribution) if matches!(class.purpose, Category::Mpi | Category::OpenMp) => {
                    (leaf, Some(attribution.line))
                }
                Some(attribution) => (attribution.function, Some(attribution.line)),
                None => (leaf, None),
            };
            Some(*positions.entry(place).or_insert_with(|| {
                places.push(place);
                places.len() - 1
            }))
        });
        let place_of = place_of.collect();
        let ticks_per_second =
            (1_000_000_000 / selected.profile.grid.tick_nanos.max(1)).max(1) as u32;
        Self { selected, place_of, sums: vec![0; places.len()], places, ticks_per_second }
    }

    /// The tick after the thread's last measured one.
    fn end_of(&self, thread: &Thread) -> Option<u32> {
        let last = thread.recent.last_tick().map(|tick| tick + 1);
        let end = last.or(thread.timeline.last().map(|span| span.ticks().end))?;
        Some(end.min(self.selected.window.ticks.end))
    }

    /// Finds where the thread mostly was in the second before `end`. Time without a stack counts
    /// only if there is no other.
    fn observe(&mut self, thread: &Thread, end: u32) -> Option<Observation> {
        let selected = self.selected;
        let mut times = Vec::new();
        selected.visit_times(
            thread,
            end.saturating_sub(self.ticks_per_second)..end,
            |node, nanos, _| {
                times.extend(self.place_of[node.index()].map(|place| (place, node, nanos)));
            },
        );
        let has_stack = |time: &(usize, NodeId, u64)| {
            let node = selected.profile.nodes[time.1.index()];
            node.parent.is_some() || selected.code.function_at(node.label).module.is_some()
        };
        if times.iter().any(has_stack) {
            times.retain(has_stack);
        }
        times.iter().for_each(|&(place, _, nanos)| self.sums[place] += nanos);
        let &(place, node, _) =
            times.iter().max_by_key(|&&(place, _, nanos)| (self.sums[place], nanos))?;
        let share =
            self.sums[place] as f64 / times.iter().map(|time| time.2).sum::<u64>().max(1) as f64;
        times.iter().for_each(|&(place, ..)| self.sums[place] = 0);
        Some(Observation { place: self.places[place], share, node })
    }

    fn stay(&mut self, thread: &Thread, end: u32, now: Observation) -> Stay {
        // A live profile's last second is not over yet.
        let last = u32::from(!self.selected.profile.is_live);
        let step = self.ticks_per_second;
        let was_there = |seconds: &u32| {
            let then = self.observe(thread, end.saturating_sub(seconds * step));
            then.is_some_and(|then| then.place == now.place && then.share >= STEADY)
        };
        match now.share >= STEADY {
            true => Stay::Seconds(
                (last + (1..=LONGEST_STAY).take_while(was_there).count() as u32).min(LONGEST_STAY),
            ),
            false => Stay::Share(now.share),
        }
    }

    fn stack(&self, node: NodeId) -> Vec<CodeLocation> {
        let Selected { nodes, code, placed, .. } = self.selected;
        let leaf = placed[node.index()].map(|placed| self.selected.without_state(placed.node));
        let upwards = std::iter::successors(leaf, |node| nodes[node.index()].parent);
        let mut stack: Vec<_> = upwards.collect();
        stack.reverse();
        let function = |at: usize| code.location(nodes[stack[at].index()].label).function;
        let is_users = |&at: &usize| code.function(function(at)).origin.is_users();
        let has_own_line = |at: usize| self.selected.own_line(stack[at]);
        let first = (0..stack.len())
            .find(|&at| has_own_line(at).is_some())
            .or((1..stack.len()).find(is_users));
        (first.unwrap_or(0)..stack.len()).map(|at| (function(at), has_own_line(at))).collect()
    }
}

/// Groups the ranks by place, the largest group first. A rank is where its first live worker is. If
/// there is only one rank, its threads are grouped. `silent` names the hosts that have stopped
/// writing.
pub fn hang_groups(selected: &Selected, silent: &[&str]) -> (Split, Vec<HangGroup>) {
    let (profile, mut locator) = (selected.profile, Locator::new(selected));
    let is_everything = selected.threads.len() == profile.threads.len();
    let missing = if is_everything { &profile.run.missing_ranks[..] } else { &[] };
    let ranks: Vec<_> = selected.threads.chunk_by(|a, b| a.rank == b.rank).collect();
    let across = if ranks.len() == 1 && missing.is_empty() { Split::Thread } else { Split::Rank };
    let is_at_end = selected.window.ticks.end == profile.grid.ticks;
    let mut groups = BTreeMap::<(Occupation, Option<CodeLocation>), HangGroup>::new();
    let mut join = |member: u32, occupation, place, stay, stack: &dyn Fn() -> Vec<CodeLocation>| {
        let new = || HangGroup { members: Vec::new(), occupation, place, stay, stack: stack() };
        let group = groups.entry((occupation, place)).or_insert_with(new);
        group.members.push(member);
        group.stay = if stay < group.stay { stay } else { group.stay };
    };
    for threads in ranks {
        let (rank, host) = (threads[0].rank, &profile.hosts[threads[0].host.index()]);
        let has_ended = is_at_end && profile.run.unfinished_ranks.binary_search(&rank).is_err();
        let latest = threads.iter().filter_map(|thread| locator.end_of(thread)).max().unwrap_or(0);
        let is_over = |end: u32| end + ENDED_AFTER * locator.ticks_per_second < latest;
        let is_silent = silent.contains(&host.name.as_str());
        let is_stale =
            profile.is_live && !is_silent && latest + 2 * ENDED_AFTER < profile.grid.ticks;
        let ends = threads
            .iter()
            .map(|&thread| (thread, locator.end_of(thread).filter(|&end| !is_over(end))));
        let (mut workers, helpers): (Vec<_>, Vec<_>) =
            ends.partition(|(thread, _)| selected.has_helpers || !thread.is_helper);
        // If a rank is a script, a program that sleeps after a busy one has ended is mistaken for a
        // helper. So with no worker left, take the last main thread that still lives.
        if workers.iter().all(|(_, end)| end.is_none()) {
            workers.extend(
                helpers
                    .into_iter()
                    .rfind(|(thread, end)| end.is_some() && thread.tid == thread.pid),
            );
        }
        if across == Split::Rank {
            workers.sort_by_key(|(_, end)| end.is_none());
            workers.truncate(1);
        }
        for (thread, end) in workers {
            let member = if across == Split::Rank { rank.0 } else { thread.number };
            let seen = end
                .filter(|_| !has_ended && !is_stale)
                .and_then(|end| Some((end, locator.observe(thread, end)?)));
            let Some((end, now)) = seen else {
                let occupation = if has_ended || end.is_none() && latest > 0 {
                    Occupation::Ended
                } else {
                    Occupation::Unknown
                };
                join(member, occupation, None, Stay::Seconds(0), &Vec::new);
                continue;
            };
            let occupation = if is_silent {
                Occupation::Silent
            } else {
                occupation(&selected.classes[now.node.index()])
            };
            join(member, occupation, Some(now.place), locator.stay(thread, end, now), &|| {
                locator.stack(now.node)
            });
        }
    }
    missing
        .iter()
        .for_each(|rank| join(rank.0, Occupation::Unknown, None, Stay::Seconds(0), &Vec::new));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| group.members.sort_unstable());
    groups.sort_by_key(|group| (Reverse(group.members.len()), group.members[0]));
    (across, groups)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::{Script, job};
    use crate::model::Rank;

    #[test]
    fn ranks_group_by_the_line_that_they_wait_at_and_the_function_that_they_compute_in() {
        let barrier: &[Script] = &[&[("main:1", 500), ("main:2 mpi/MPI_Barrier mpi/spin", 1500)]];
        let other: &[Script] = &[&[("main:1", 1000), ("main:3 mpi/MPI_Barrier [blocked]", 1000)]];
        let first: &[Script] = &[&[("main:1", 1700), ("main:4 solve:8", 300)]];
        let second: &[Script] = &[&[("main:4 solve:9", 1000), ("main:4 solve:10 c/exp", 1000)]];
        let mut profile = job(&[barrier, other, barrier, first, second, barrier]);
        profile.run.unfinished_ranks = (0..5).map(Rank).collect();
        let selected = Selection::default().apply(&profile).unwrap();
        let describe = |group: &HangGroup| {
            let place = group.place.map(|(function, line)| {
                (&profile.code.function(function).name, line.map(|line| line.number))
            });
            format!("{:?} {:?} {place:?} {:?}", group.members, group.occupation, group.stay)
        };
        let expected = [
            r#"[0, 2] Spinning Some(("MPI_Barrier", Some(2))) Seconds(3)"#,
            r#"[3, 4] Computing Some(("solve", None)) Share(0.6)"#,
            r#"[1] Blocked Some(("MPI_Barrier", Some(3))) Seconds(2)"#,
            "[5] Ended None Seconds(0)",
        ];
        assert_eq!(
            hang_groups(&selected, &[]).1.iter().map(describe).collect::<Vec<_>>(),
            expected
        );
    }
}
