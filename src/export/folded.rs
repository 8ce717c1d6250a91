//! Folded stacks, as flame graph tools read them: `root;...;leaf MICROSECONDS`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::{Order, Selected, Shape, calls};
use crate::model::escaped;

pub fn folded(out: &mut dyn Write, selected: &Selected) -> io::Result<()> {
    // Overloads have one name, and a stack must have one line.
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
    let rounded = stacks.into_iter().map(|(stack, nanos)| (stack, (nanos + 500) / 1000));
    rounded
        .filter(|(_, micros)| *micros > 0)
        .try_for_each(|(stack, micros)| writeln!(out, "{stack} {micros}"))
}
