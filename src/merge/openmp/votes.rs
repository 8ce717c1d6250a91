//! Evidence of where a worker's time belongs, as weights for each possible place.

use super::paths::Place;

/// How much of whatever has the key `K` belongs in each place.
pub type Votes<K> = Vec<((K, Place), u64)>;

/// Sorts the votes, and adds up those for the same key and place.
pub fn count<K: Ord>(votes: &mut Votes<K>) {
    votes.sort_unstable();
    votes.dedup_by(|later, first| {
        first.1 = first.1.saturating_add(if later.0 == first.0 { later.1 } else { 0 });
        later.0 == first.0
    });
}

/// The votes must have been counted.
pub fn votes_for<K: Ord>(votes: &Votes<K>, key: K) -> impl Iterator<Item = (Place, u64)> {
    let own = votes[votes.partition_point(|vote| vote.0.0 < key)..].iter();
    own.take_while(move |vote| vote.0.0 == key)
        .filter(|vote| vote.1 > 0)
        .map(|vote| (vote.0.1, vote.1))
}
