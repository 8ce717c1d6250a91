//! `events`: lists what this host can count, which is found by opening each event.

use hpcrun_sampler::{Catalogue, CounterPlan, Listed, Machine};

use super::arguments::EventsArguments;
use super::read::to_stdout;
use crate::view::{self, EventRow};

pub fn events(EventsArguments { words, all, format }: EventsArguments) -> anyhow::Result<()> {
    let catalogue = Catalogue::of_this_host();
    let machine = Machine::read()?;
    hpcrun_sampler::probe(&machine)?;
    let is_wanted = |listed: &Listed| {
        let text = format!("{} {}", listed.name, listed.meaning).to_lowercase();
        words.iter().all(|word| text.contains(&word.trim().to_lowercase()))
    };
    let rows = catalogue.list().into_iter().filter(is_wanted).map(|listed| {
        let Listed { name, kind, meaning, papi_difference } = listed;
        let definition = CounterPlan::definition(&catalogue, &machine, &name);
        let papi_difference = papi_difference.filter(|_| definition.is_ok());
        EventRow { name, kind, meaning, definition, papi_difference }
    });
    let rows: Vec<_> = rows.filter(|row| all || row.definition.is_ok()).collect();
    let natives = match catalogue.has_libpfm() {
        true => "installed, so its native names work too",
        false => "not installed. With libpfm.so.4, the vendor's native names work too.",
    };
    to_stdout(format, |output| view::events(output, &catalogue.hardware(), natives, &rows))
}
