//! The matrix of messages between ranks, and their call sites. `script/matrix.js` draws them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::overview::{LineRows, pick};
use crate::analysis::{CallSite, Selected, Traffic};
use crate::model::{Id, Rank, inert};
use crate::view::text::messages::{marked, mean_text, notes, site_name};
use crate::view::units::{abridged, bytes};

/// In a job of more ranks, neighbours share a row. A row then has about three pixels.
const MOST_ROWS: u32 = 128;
const MOST_SITES: usize = 200;

/// `None` if messages were not watched.
pub fn matrix(selected: &Selected, lines: &LineRows) -> Option<Value> {
    let (all, profile) = (selected.messages()?, selected.profile);
    let ranks = profile.run.ranks.iter().copied().chain(all.pairs.iter().map(|pair| pair.to));
    let last = ranks.max()?.0;
    let size = (last / MOST_ROWS + 1).next_power_of_two();
    let host = |rank| {
        profile.host_of(Rank(rank)).map_or("an unknown host", |id| &profile.hosts[id.index()].name)
    };
    let groups = (0..=last).step_by(size as usize).map(|first| {
        let ranks = [first, last.min(first + size - 1)];
        let [from, to] = ranks.map(host);
        json!({"ranks": ranks, "host": inert(&if from == to { from.into() } else { format!("{from} to {to}") })})
    });
    let mut cells = BTreeMap::<_, Traffic>::new();
    all.pairs.iter().for_each(|pair| {
        *cells.entry((pair.from.0 / size, pair.to.0 / size)).or_default() += pair.traffic
    });
    let cells = cells.into_iter().map(|((from, to), own)| {
        let mark = marked(&own, own.bytes, |_| String::new());
        json!({"from": from, "to": to, "messages": own.calls.value, "bytes": own.bytes.value, "mark": mark})
    });
    let site = |site: &CallSite| {
        let (own, mean) = (&site.traffic, mean_text(site));
        let figures = [
            marked(own, own.calls, abridged),
            mean.as_ref().map_or("?".into(), |_| marked(own, own.bytes, bytes)),
            mean.unwrap_or_default(),
        ];
        json!({"name": inert(&site_name(selected, site)), "pick": pick(lines, site.line.0).unwrap_or_default(), "figures": figures})
    };
    let grouped = (size > 1).then(|| format!("Each row and column has {size} ranks."));
    let meaning = "The matrix has the sends, and the table the collective calls too. ~ marks an estimate, and ≥ a lower bound.";
    Some(json!({
        "groups": Value::from_iter(groups),
        "cells": Value::from_iter(cells),
        "sites": Value::from_iter(all.sites.iter().take(MOST_SITES).map(site)),
        "notes": Value::from_iter(grouped.into_iter().chain([meaning.into()]).chain(notes(selected, &all))),
    }))
}
