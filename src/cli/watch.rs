//! The `top` command. It follows a profile, or records a job and shows it meanwhile.

use super::arguments::TopArguments;
use super::exit::{USAGE_ERROR, exit_of};
use super::top::Viewer;
use super::{console, record};
use crate::model::Exit;

pub fn top(TopArguments { display, source, program, options }: TopArguments) -> Exit {
    let viewer = Viewer::new(display, source.selection.into_selection());
    if program.is_empty() && options.pid.is_empty() {
        return exit_of(viewer.follow(
            source.profile.as_deref(),
            &source.place,
            options.names.into(),
        ));
    }
    if source.profile.is_some() {
        console::complain(
            "give a profile to follow or -p, not both. To name the new profile, use -o.",
        );
        return Exit::Code(USAGE_ERROR);
    }
    record::record(options, &source.place, &program, Some(viewer))
}
