//! The columns of the page's table. The page has to compute each cell for whatever the reader
//! picks, so it gets what each column measures. `script/table.js` reads this.

use serde_json::{Value, json};

use crate::analysis::{By, Scope, Selected};
use crate::model::inert;
use crate::view::table::{Costs, Figure, Part};
use crate::view::text::report::heading;

/// The figures of `report`, for when the series `main` is chosen. `shown` has the series that the
/// page has, and the page refers to a metric by its position there.
pub fn figures(selected: &Selected, shown: &[usize], main: usize) -> Value {
    let is_beside = |&index: &usize| index != main && selected.series[index].metric.is_counter();
    let beside = shown.iter().copied().filter(is_beside).collect();
    let costs = Costs::of_series(selected, Scope::Code, Part::Own, main, beside);
    let metric = |series| shown.iter().position(|&index| index == series);
    let describe = |&figure: &Figure| {
        let mut column = match figure {
            Figure::Share(part) => {
                json!({"kind": "share", "part": if part == Part::Own { "own" } else { "total" }})
            }
            Figure::Amount(series) => json!({"kind": "amount", "metric": metric(series)?}),
            Figure::Ratio(index) => {
                let ratio = &costs.ratios[index];
                let [above, below] = ratio.parts.map(|(series, least)| {
                    Some(json!({"metric": metric(series)?, "least": least}))
                });
                json!({"kind": "ratio", "isShare": ratio.is_share, "factor": ratio.factor, "above": above?, "below": below?})
            }
        };
        column["heading"] = inert(&costs.heading(figure)).into();
        column["key"] = match figure {
            Figure::Amount(series) if series == main => "amount".into(),
            _ => column["heading"].clone(),
        };
        Some(column)
    };
    costs.figures.iter().filter_map(describe).collect()
}

/// The columns of text that follow the figures, for each kind of row.
pub fn names() -> Value {
    let column = |field: &str, heading: &str| json!({"field": field, "heading": heading});
    let function = column("function", heading(By::Function));
    json!({
        "lines": [column("short", heading(By::Line)), function],
        "functions": [column("short", heading(By::Function)), column("module", heading(By::Module))],
        "loops": [column("short", heading(By::Loop)), column("vector", "Vector"), function],
    })
}
