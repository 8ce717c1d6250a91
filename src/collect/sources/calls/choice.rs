//! Which entry points get a thread's few breakpoints. All times are in nanoseconds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::collect::mpi::Call;
use crate::store::Messages;

/// An entry point counts as in use for this long after it was last seen to be.
const RECENT: u64 = 5_000_000_000;
/// When every call is wanted, one that has a breakpoint keeps it through a pause of this long.
const PATIENCE: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Entry {
    /// When a breakpoint or a sample last showed it in use.
    pub used_at: Option<u64>,
    /// When it got its breakpoint, or last lost one.
    pub changed_at: u64,
    /// When it was last chosen for a window.
    chosen_at: u64,
}

#[derive(Default)]
pub struct Choice {
    /// The entry points that the program names, or has been seen in.
    pub entries: BTreeMap<Call, Entry>,
    /// Those that have the breakpoints, in the breakpoints' order.
    pub chosen: Vec<Call>,
}

impl Entry {
    fn is_in_use(&self, now: u64, span: u64) -> bool {
        self.used_at.is_some_and(|then| now < then + span)
    }
}

impl Choice {
    /// Chooses for the next window.
    pub fn choose(&mut self, mode: Messages, slots: usize, now: u64) {
        let mut best: Vec<_> = self.entries.keys().copied().collect();
        match mode {
            Messages::All => best.sort_by_key(|&call| self.lasting_order(call, now)),
            Messages::Sampled => self.take_turns(&mut best, slots, now),
        }
        best.truncate(slots);
        let mut new = best.iter().copied().filter(|call| !self.chosen.contains(call));
        // Those that stay keep their breakpoints, and so miss nothing.
        let kept = self
            .chosen
            .iter()
            .filter_map(|call| best.contains(call).then_some(*call).or_else(|| new.next()));
        let mut chosen: Vec<_> = kept.collect();
        chosen.extend(new);
        for (call, entry) in &mut self.entries {
            let is_chosen = chosen.contains(call);
            entry.chosen_at = if is_chosen { now } else { entry.chosen_at };
            entry.changed_at =
                if is_chosen != self.chosen.contains(call) { now } else { entry.changed_at };
        }
        self.chosen = chosen;
    }

    /// To be exact, an entry point must never lose its breakpoint. So it yields only to one that is seen in use:
    /// to a send at once, if it is idle or collective, and otherwise after a pause.
    fn lasting_order(&self, call: Call, now: u64) -> (u8, bool) {
        let (entry, is_chosen) = (&self.entries[&call], self.chosen.contains(&call));
        let is_in_use = entry.is_in_use(now, RECENT);
        let class = match () {
            () if call.is_send() && is_in_use => 0,
            () if is_chosen && is_in_use => 1,
            () if is_chosen && now < entry.changed_at + PATIENCE => 2,
            () if is_in_use => 3,
            () => 4,
        };
        (class, !is_chosen)
    }

    /// Those in use take turns, and leave one breakpoint for trying the others.
    fn take_turns(&self, all: &mut [Call], slots: usize, now: u64) {
        let is_idle = |call: &Call| !self.entries[call].is_in_use(now, RECENT);
        // Of those that have a breakpoint, the one that has had it longest yields first.
        all.sort_by_key(|call| {
            let Entry { chosen_at, changed_at, .. } = self.entries[call];
            (is_idle(call), chosen_at, Reverse(changed_at))
        });
        let in_use = all.partition_point(|call| !is_idle(call));
        // Where all breakpoints are needed, only an entry point that has been left out for long gets one.
        let is_overdue = |call: &Call| now > self.entries[call].chosen_at + RECENT;
        if slots > 1 && in_use >= slots && all.get(in_use).is_some_and(is_overdue) {
            all[slots - 1..=in_use].rotate_right(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn call(name: &str) -> Call {
        Call::of_symbol(&format!("MPI_{name}")).unwrap()
    }

    fn naming(names: &[&str]) -> Choice {
        let entries = names.iter().map(|name| (call(name), Entry::default())).collect();
        Choice { entries, chosen: Vec::new() }
    }

    fn chosen(choice: &mut Choice, mode: Messages, used: &[&str], now: u64) -> Vec<String> {
        used.iter()
            .for_each(|name| choice.entries.get_mut(&call(name)).unwrap().used_at = Some(now));
        choice.choose(mode, 3, now);
        choice.chosen.iter().map(|call| call.name()[4..].into()).collect()
    }

    #[test]
    fn for_every_call_a_breakpoint_moves_only_to_an_entry_point_that_is_seen_in_use() {
        let mut choice = naming(&["Bcast", "Send", "Rsend", "Isend", "Ssend", "Allreduce"]);
        let mut at = |used: &[&str], tenths: u64| {
            chosen(&mut choice, Messages::All, used, 100 * SECOND + tenths * SECOND / 10)
        };
        assert_eq!(at(&[], 0), ["Isend", "Send", "Ssend"]);
        assert_eq!(at(&["Send", "Allreduce"], 5), ["Isend", "Send", "Ssend"]);
        assert_eq!(at(&["Send", "Allreduce"], 15), ["Isend", "Send", "Allreduce"]);
        assert_eq!(at(&["Rsend"], 16), ["Rsend", "Send", "Allreduce"]);
        assert_eq!(at(&[], 900), ["Rsend", "Send", "Allreduce"]);
    }

    #[test]
    fn in_windows_those_in_use_get_most_turns_and_all_get_some() {
        let names = ["Send", "Isend", "Sendrecv", "Allreduce", "Bcast", "Scan"];
        let (mut choice, mut turns) = (naming(&names), BTreeMap::<String, u32>::new());
        for tenth in 0..200 {
            let all =
                chosen(&mut choice, Messages::Sampled, &names[..4], (1000 + tenth) * SECOND / 10);
            all.into_iter().for_each(|name| *turns.entry(name).or_default() += 1);
        }
        assert!(names[..4].iter().all(|&name| turns[name] > 140), "{turns:?}");
        assert!(names[4..].iter().all(|&name| turns[name] > 2), "{turns:?}");
    }
}
