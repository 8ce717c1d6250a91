//! Tables. Each is one list of columns, from which its text, CSV and JSON are all made.
//!
//! A column has a heading for people, a key for programs, or both, and a function that gives a
//! row's [`Cell`]. A cell is a typed value, and is only formatted when the form is known. So a
//! measurement is added to all forms by one line:
//!
//! ```text
//! table.column("mean", Number, "Mean", |row| unit.cell(row.mean));
//! ```
//!
//! The columns that all tables of costs share are in [`Costs`], which `top` and the page use too.

mod cell;
mod columns;
mod costs;
mod data;
mod layout;

pub use cell::{Cell, optional, plain};
pub use columns::{Section, Table};
pub use costs::{Costs, Figure, Part, main_amount};
pub use data::{extend, write_csv, write_json};
pub use layout::{Fit, pad};
