//! The calls of MPI by call site, and the messages by pair of ranks.

use std::cmp::Reverse;
use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Value, json};

use crate::analysis::{Bounded, By, CallSite, MessageUse, Pair, Selected, Subject, Traffic};
use crate::model::{Id, Unwatched};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Table, optional, plain, write_json};
use crate::view::units::{abridged, bytes, counted, percent, seconds, seconds_of};

/// A histogram in text has so many of the commonest sizes, and a note names so many entry points.
const SHOWN_SIZES: usize = 3;
const NAMED_CALLS: usize = 6;

/// `1200`, `~1200`, or `≥1200`
pub fn marked(traffic: &Traffic, amount: Bounded, text: fn(u64) -> String) -> String {
    let mark = match () {
        () if traffic.is_open(amount) => "≥",
        () if traffic.is_estimated => "~",
        () => "",
    };
    format!("{mark}{}", text(amount.value))
}

/// Adds the columns of a count that is called `key`, of its bytes, and of how sure both are.
fn traffic_columns<'a, R: 'a>(
    table: &mut Table<'a, R>,
    [key, heading]: [&str; 2],
    traffic: fn(&R) -> Traffic,
    has_bytes: fn(&R) -> bool,
) {
    type Pick = fn(Traffic) -> Bounded;
    type Text = fn(u64) -> String;
    let amounts: [(_, _, Pick, Text); 2] =
        [(key, heading, |own| own.calls, abridged), ("bytes", "Bytes", |own| own.bytes, bytes)];
    for (key, heading, pick, text) in amounts {
        let is_bytes = key == "bytes";
        let known = move |row: &R| (!is_bytes || has_bytes(row)).then(|| pick(traffic(row)));
        table.data(key, move |row| plain(known(row).map(|own| own.value)));
        table.data(&format!("{key}_low"), move |row| plain(known(row).map(|own| own.low)));
        table.data(&format!("{key}_high"), move |row| plain(known(row).and_then(|own| own.high)));
        table.text(Number, heading, move |row| {
            plain(known(row).map_or("?".into(), |own| marked(&traffic(row), own, text)))
        });
    }
    table.data("exact", move |row| plain(traffic(row).is_exact()));
    table.data("lower_bound", move |row| plain(traffic(row).is_lower_bound()));
}

fn add_range<'a, R: 'a>(table: &mut Table<'a, R>, rows: &[R], traffic: fn(&R) -> Traffic) {
    let range = move |row: &R| {
        let Bounded { low, high, .. } = traffic(row).calls;
        high.filter(|&high| high > low)
            .map(|high| format!("{} to {}", abridged(low), abridged(high)))
    };
    if rows.iter().any(|row| range(row).is_some()) {
        table.text(Detail, "Range of the count", move |row| optional(range(row)));
    }
}

/// `≤1.00 KB 67%, ≤32.0 KB 33%`
fn histogram(site: &CallSite) -> String {
    let mut sizes: Vec<_> = site.sizes.iter().collect();
    sizes.sort_by_key(|own| Reverse(own.1));
    let more = (sizes.len() > SHOWN_SIZES).then(|| "…".to_owned());
    sizes.truncate(SHOWN_SIZES);
    sizes.sort_unstable();
    let all = site.unsized_calls + site.sizes.values().sum::<u64>();
    let share = |calls: u64| 100.0 * calls as f64 / all as f64;
    let sizes =
        sizes.into_iter().map(|(&size, &calls)| format!("≤{} {:.0}%", bytes(size), share(calls)));
    sizes.chain(more).collect::<Vec<_>>().join(", ")
}

/// `None` if no call's bytes could be read.
pub fn mean_text(site: &CallSite) -> Option<String> {
    Some(format!(
        "{}{}",
        if site.traffic.is_estimated { "~" } else { "" },
        bytes(site.mean_bytes()?)
    ))
}

/// `halo.c:12 > MPI_Isend`
pub fn site_name(selected: &Selected, site: &CallSite) -> String {
    match site.line.0 {
        Subject::Line { line, .. } => {
            format!("{} > {}", selected.code.line_name(line), site.callee)
        }
        _ => match site.caller {
            Some(caller) => {
                format!("{} > {}", short_name(selected.code.label(caller)), site.callee)
            }
            None => site.line.0.name(selected, By::Line, short_name),
        },
    }
}

fn site_columns<'a>(selected: &'a Selected, sites: &[CallSite<'a>]) -> Table<'a, CallSite<'a>> {
    let (mut table, code) = (Table::<CallSite>::new(), selected.code);
    let line = |site: &CallSite| {
        if let Subject::Line { line, .. } = site.line.0 { Some(line) } else { None }
    };
    table.data("name", |site| plain(site_name(selected, site)));
    table.data("function", |site| plain(site.caller.map(|id| &*code.function(id).name)));
    table.data("file", move |site| plain(line(site).map(|own| &*code.file(own.file).path)));
    table.data("line", move |site| plain(line(site).map(|own| own.number)));
    table.data("callee", |site| plain(site.callee));
    traffic_columns(
        &mut table,
        ["calls", "Calls"],
        |site| site.traffic,
        |site| site.mean_bytes().is_some(),
    );
    table.data("mean_bytes", |site| plain(site.mean_bytes()));
    table.data("calls_without_size", |site| plain(site.unsized_calls));
    table.text(Number, "Mean", |site| optional(mean_text(site)));
    table.text(Name, "Call site", |site| plain(site_name(selected, site)));
    add_range(&mut table, sites, |site| site.traffic);
    let sizes = |site: &CallSite| {
        site.sizes.iter().map(|own| json!({"up_to": own.0, "calls": own.1})).collect::<Value>()
    };
    table.data("sizes", move |site| plain(sizes(site))).in_csv(false);
    table.column("sizes", Detail, "Sizes", |site| plain(histogram(site))).in_json(false);
    table.column("ranks", Detail, "Ranks", |site| {
        Cell::Numbers(site.ranks.iter().map(|rank| rank.0).collect())
    });
    table
}

fn pair_columns<'a>(selected: &'a Selected, pairs: &[&'a Pair]) -> Table<'a, &'a Pair> {
    let mut table = Table::<&Pair>::new();
    table.column("from", Number, "From", |pair| plain(pair.from.0));
    table.column("to", Number, "To", |pair| plain(pair.to.0));
    traffic_columns(&mut table, ["messages", "Messages"], |pair| pair.traffic, |_| true);
    add_range(&mut table, pairs, |pair| pair.traffic);
    let profile = selected.profile;
    let hosts = move |pair: &&Pair| {
        let [from, to] = [pair.from, pair.to].map(|rank| profile.host_of(rank));
        let (from, to) = from.zip(to).filter(|own| own.0 != own.1)?;
        Some(format!("{} to {}", profile.hosts[from.index()].name, profile.hosts[to.index()].name))
    };
    if profile.hosts.len() > 1 {
        table.text(Detail, "Between hosts", move |pair| optional(hosts(pair)));
    }
    table
}

/// What the watching cost, and what it has missed.
pub fn notes(selected: &Selected, all: &MessageUse) -> Vec<String> {
    let wall = selected.profile.run.wall_nanos;
    let cost =
        format!("{} s, or {} of the run", seconds_of(all.cost, wall), percent(all.cost, wall));
    let mut notes = vec![match all.is_complete {
        true => format!("Seeing every call held up the busiest rank for {cost}."),
        false => {
            format!("Calls were watched in windows, which held up the busiest rank for {cost}.")
        }
    }];
    for (how, text) in [
        (Unwatched::SeenMissed, "Samples show calls that no breakpoint watched, of"),
        (Unwatched::Missed, "Calls may be missing, since a breakpoint was lacking at times, for"),
    ] {
        let calls: Vec<_> =
            all.unwatched.iter().filter(|own| *own.1 == how).map(|own| *own.0).collect();
        let more =
            (calls.len() > NAMED_CALLS).then(|| format!(" and {} more", calls.len() - NAMED_CALLS));
        let named = calls[..calls.len().min(NAMED_CALLS)].join(", ") + &more.unwrap_or_default();
        notes.extend((!calls.is_empty()).then(|| format!("{text} {named}.")));
    }
    notes.extend((all.is_complete && !all.unwatched.is_empty()).then(|| {
        "A thread has only four breakpoints. Plain --messages gives all entry points turns.".into()
    }));
    if let unsized_calls @ 1.. = all.sites.iter().map(|site| site.unsized_calls).sum() {
        notes.push(format!(
            "The bytes of {} are unknown: their handles were not read in time, or lead to objects of an unknown layout.",
            counted(unsized_calls as usize, "call")
        ));
    }
    let is_saturated = |site: &CallSite| {
        site.traffic.calls.high.is_none()
            && !site.traffic.is_scarce
            && !all.unwatched.contains_key(site.callee)
    };
    notes.extend(all.sites.iter().any(|site| site.traffic.is_scarce).then(|| {
        "Some calls are rare or come in bursts, so few windows saw them. Their counts are lower bounds, and their sizes \
         may be untypical. Run for longer, or use --messages=all.".into()
    }));
    notes.extend(all.sites.iter().any(is_saturated).then(|| {
        "Some calls came so fast that watching slowed them, so their counts are lower bounds. Their sizes hold.".into()
    }));
    notes.extend(selected.is_timed.then(|| {
        "A call site's calls are split over time as its time is, which is an estimate.".into()
    }));
    notes
}

/// Shows at most `limit` call sites, and in text as many pairs. CSV has the pairs if `by_pair`, and else the sites.
pub fn messages(
    output: &mut Output,
    selected: &Selected,
    all: &MessageUse,
    limit: usize,
    by_pair: bool,
) -> io::Result<()> {
    let (sites, mut pairs) = (&all.sites[..all.sites.len().min(limit)], Vec::from_iter(&all.pairs));
    if output.format == Format::Table {
        pairs.sort_by_key(|pair| Reverse(pair.traffic.bytes.value));
        pairs.truncate(limit);
    }
    let (site_table, pair_table) = (site_columns(selected, sites), pair_columns(selected, &pairs));
    match output.format {
        Format::Csv if by_pair => return pair_table.write_csv(output.out, &pairs),
        Format::Csv => return site_table.write_csv(output.out, sites),
        Format::Json => {
            let fields = json!({
                "mode": if all.is_complete { "all" } else { "sampled" },
                "cost_seconds": seconds(all.cost),
                "unwatched": Vec::from_iter(all.unwatched.keys()),
                "notes": notes(selected, all),
                "rows": site_table.records(sites),
                "pairs": pair_table.records(&pairs),
            });
            return write_json(output.out, fields);
        }
        Format::Table if sites.is_empty() => writeln!(output.out, "No message was seen.")?,
        Format::Table if by_pair => {}
        Format::Table => {
            let total = all.total;
            let (calls, sum) =
                (marked(&total, total.calls, abridged), marked(&total, total.bytes, bytes));
            output.paragraph("", &format!("{calls} sends and collective calls, with {sum}"))?;
            site_table.write_text(output, sites)?;
            writeln!(output.out)?;
        }
    }
    if !pairs.is_empty() {
        let part = if pairs.len() < all.pairs.len() {
            format!(", the {limit} busiest of {} pairs", all.pairs.len())
        } else {
            String::new()
        };
        output.paragraph("", &format!("Sends between ranks of MPI_COMM_WORLD{part}"))?;
        pair_table.write_text(output, &pairs)?;
        writeln!(output.out)?;
    }
    let is_marked = all
        .sites
        .iter()
        .map(|own| own.traffic)
        .chain(pairs.iter().map(|own| own.traffic))
        .any(|own| !own.is_exact());
    let legend = is_marked.then(|| "~ marks an estimate, and ≥ a lower bound.".to_owned());
    legend.into_iter().chain(notes(selected, all)).try_for_each(|note| output.paragraph("", &note))
}
