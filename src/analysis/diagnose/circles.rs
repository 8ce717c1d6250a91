//! The *circles* of a job: sets of ranks that send to each other, directly or through others, and to nobody else.
//!
//! A rank that waits for a message can be held up only by its own circle. In a collective call it waits for all.

use rustc_hash::FxHashMap;

use super::activity::SiteId;
use super::estimate::{Group, Observation, Participant, Role};
use crate::analysis::query::messages::MessageUse;
use crate::model::Rank;

/// For each of the `ranks`, the lowest position among them of a rank of its circle.
fn circles(ranks: &[Rank], pairs: impl Iterator<Item = (Rank, Rank)>) -> Vec<usize> {
    let positions: FxHashMap<_, _> = ranks.iter().copied().zip(0..).collect();
    let mut leaders: Vec<_> = (0..ranks.len()).collect();
    let leader = |leaders: &mut [usize], mut at: usize| {
        while leaders[at] != at {
            leaders[at] = leaders[leaders[at]];
            at = leaders[at];
        }
        at
    };
    for (&from, &to) in pairs.filter_map(|(from, to)| positions.get(&from).zip(positions.get(&to)))
    {
        let (one, other) = (leader(&mut leaders, from), leader(&mut leaders, to));
        leaders[one.max(other)] = one.min(other);
    }
    (0..ranks.len()).map(|at| leader(&mut leaders, at)).collect()
}

/// Splits the `ranks` into a group for each circle, with the waiting for messages, and one of all ranks with the
/// other waiting. They stay one group unless the `messages` show several circles, and a partner for all who wait.
pub fn split(
    ranks: Group,
    messages: Option<&MessageUse>,
    is_between_two: impl Fn(SiteId) -> bool,
) -> Vec<Group> {
    let Some(messages) = messages.filter(|own| !own.lacks_pairs) else { return vec![ranks] };
    let numbers: Vec<_> = ranks.iter().map(|own| own.who.rank).collect();
    let leaders = circles(&numbers, messages.pairs.iter().map(|pair| (pair.from, pair.to)));
    let mut members = vec![Vec::new(); ranks.len()];
    ranks.iter().zip(leaders).for_each(|(own, leader)| members[leader].push(own));
    members.retain(|own| !own.is_empty());
    let awaits_message = |own: &Observation| own.role == Role::Waiting && is_between_two(own.site);
    let is_unexplained =
        |own: &Vec<&Participant>| own.len() == 1 && own[0].observations.iter().any(awaits_message);
    if members.len() < 2 || members.iter().any(is_unexplained) {
        return vec![ranks];
    }
    let keeping = |own: &Participant, for_messages: bool| {
        let kept = |&own: &Observation| match own.role == Role::Waiting
            && awaits_message(&own) != for_messages
        {
            true => Observation::default(),
            false => own,
        };
        Participant { observations: own.observations.iter().map(kept).collect(), ..*own }
    };
    let circles = members.iter().filter(|own| own.len() > 1);
    let circles = circles.map(|all| all.iter().map(|own| keeping(own, true)).collect());
    circles.chain([ranks.iter().map(|own| keeping(own, false)).collect()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_reaches_through_neighbours_in_either_direction() {
        let pairs = [(5, 3), (1, 3), (2, 4), (4, 9)].map(|(from, to)| (Rank(from), Rank(to)));
        assert_eq!(circles(&[0, 1, 2, 3, 4, 5].map(Rank), pairs.into_iter()), [0, 1, 2, 1, 2, 1]);
    }
}
