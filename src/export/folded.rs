//! Folded stacks, as flame graph tools read them: `root;...;leaf VALUE`, in microseconds or events.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::{Order, Selected, Shape, calls};
use crate::model::escaped;

pub fn folded(out: &mut dyn Write, selected: &Selected) -> io::Result<()> {
    // Stacks are summed by their text, since overloads share a name and no line may repeat.
    let (mut path, mut stacks) = (Vec::new(), BTreeMap::<String, u64>::new());
    for branch in calls(selected, Shape::default(), Order::Name) {
        path.truncate(branch.depth);
        path.push(
            escaped(&branch.label.name(selected.code), |character| character == ';').into_owned(),
        );
        if branch.own > 0 {
            *stacks.entry(path.join(";")).or_default() += branch.own;
        }
    }
    let unit = if selected.metric().is_time() { 1000 } else { 1 };
    let rounded = stacks.into_iter().map(|(stack, cost)| (stack, (cost + unit / 2) / unit));
    rounded
        .filter(|(_, value)| *value > 0)
        .try_for_each(|(stack, value)| writeln!(out, "{stack} {value}"))
}
