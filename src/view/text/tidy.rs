//! The whole profile as one table: a row for each thread, line and category, and a column for each metric.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::Value;

use crate::analysis::{By, Metric, Selected, Subject, shown_subjects};
use crate::model::Id;
use crate::view::table::write_csv;
use crate::view::units::Unit;

const KEYS: [&str; 10] = [
    "host", "rank", "thread", "helper", "category", "module", "function", "file", "line", "callee",
];

pub fn tidy_csv(out: &mut dyn Write, selected: &Selected) -> io::Result<()> {
    let (profile, code, subjects) =
        (selected.profile, selected.code, shown_subjects(selected, By::Line));
    let mut series = Vec::from_iter(selected.measured());
    series.sort_by_key(|own| {
        [Metric::Cpu, Metric::Wall].iter().position(|&time| time == own.metric).unwrap_or(2)
    });
    // R and pandas take a name as it is only if it is one word.
    let headings = series.iter().map(|own| {
        let name = own.metric.name(profile).replace(|letter: char| !letter.is_alphanumeric(), "_");
        if own.metric.is_counter() {
            name
        } else {
            format!("{name}_{}", Unit::of(selected, own).word())
        }
    });
    write_csv(
        out,
        [KEYS.into_iter().map(Value::from).chain(headings.map(Value::from)).collect()].into_iter(),
    )?;
    for thread in &selected.threads {
        let mut rows = BTreeMap::<_, Vec<u64>>::new();
        for (column, own) in series.iter().enumerate() {
            for ((node, category), cost) in
                selected.costs_by_category(own.metric, thread).into_iter().filter(|own| own.1 > 0)
            {
                rows.entry((subjects[node.index()], category))
                    .or_insert_with(|| vec![0; series.len()])[column] += cost;
            }
        }
        let row = |((place, category), costs): (
            (Option<(Subject, _)>, crate::analysis::Category),
            Vec<u64>,
        )| {
            let (function, line, callee) = match place {
                Some((Subject::Line { line, callee }, host)) => {
                    (host, Some(line), callee.filter(|&id| !code.function(id).is_state()))
                }
                Some((Subject::Function(function), _)) => (Some(function), None, None),
                _ => (None, None, None),
            };
            let [name, callee] = [function, callee].map(|id| id.map(|id| code.label(id)));
            let keys: [Value; KEYS.len()] = [
                profile.hosts[thread.host.index()].name.as_str().into(),
                thread.rank.0.into(),
                thread.number.into(),
                u8::from(thread.is_helper).into(),
                category.name().into(),
                function.and_then(|id| code.module_of(id)).map(|module| module.name()).into(),
                name.into(),
                line.map(|line| &*code.file(line.file).path).into(),
                line.map(|line| line.number).into(),
                callee.into(),
            ];
            let is_known =
                |metric: Metric| metric.is_counted(thread) && selected.shows(metric, thread);
            let amounts = series.iter().zip(costs).map(|(own, cost)| {
                is_known(own.metric).then(|| Unit::of(selected, own).number(cost)).into()
            });
            keys.into_iter().chain(amounts).collect()
        };
        write_csv(out, rows.into_iter().map(row))?;
    }
    Ok(())
}
