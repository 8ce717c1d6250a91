//! The sentences of findings on messages.

use super::text::messages::marked;
use super::units::{abridged, bytes};
use super::wording::{listed, site_name};
use crate::analysis::{MessageHabits, Scattering, Selected};
use crate::model::Quantity;

/// The sentence that follows a finding on communication.
pub fn habits(selected: &Selected, habits: Option<&MessageHabits>) -> Option<String> {
    let Some(&MessageHabits {
        total,
        mean_bytes,
        are_small,
        calls_per_second,
        bandwidth,
        main_site,
    }) = habits
    else {
        let cost = selected.profile.measurement_of(Quantity::WatchingCost);
        let is_complete =
            cost.is_some_and(|id| selected.profile.measurement(id).label("mode") == "all");
        let option = if cost.is_some() { "--messages=all" } else { "--messages" };
        return Some(format!("Record with {option} to see which messages those are."))
            .filter(|_| !is_complete);
    };
    let (calls, mean) = (marked(&total, total.calls, abridged), bytes(mean_bytes));
    let place = main_site
        .map(|own| format!(", most from {}", site_name(selected.code, &own)))
        .unwrap_or_default();
    let (least, bandwidth) =
        (if total.is_lower_bound() { "at least " } else { "" }, bytes(bandwidth as u64));
    Some(match are_small {
        true => format!(
            "The messages are many and small: {calls} of {mean} on average, or {least}{calls_per_second:.0} a second for each rank{place}. A rank reaches a bandwidth of only {bandwidth}/s, so latency is the limit: gather them into fewer."
        ),
        false => format!(
            "The messages are few and large: {calls} of {mean} on average{place}. A rank reaches a bandwidth of {least}{bandwidth}/s: send less, or compute meanwhile."
        ),
    })
}

pub fn scattering(
    Scattering { percents: [now, then], together, is_consecutive }: &Scattering,
) -> String {
    let how = match is_consecutive {
        true => {
            "Put consecutive ranks together, as with `mpiexec --map-by core` or `srun -m block`."
                .into()
        }
        false => format!(
            "Put {} together, and so on, as with a rank file. `hpcrun-rs messages --pairs` shows who talks.",
            listed("rank", together.iter().map(|rank| rank.0))
        ),
    };
    format!(
        "Placement: {now:.0}% of the bytes go between hosts, where another placement of the ranks would leave {then:.0}%. {how}"
    )
}
