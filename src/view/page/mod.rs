//! One self-contained page. `script/` has its modules, and `data` what they draw.

mod columns;
mod data;
mod matrix;
mod overview;
mod plots;

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Map, json};

use crate::analysis::Selected;

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("script/", $name, ".js")))),*] };
}

const MODULES: [(&str, &str); 22] = modules![
    "balance",
    "colouring",
    "controls",
    "dom",
    "flame",
    "format",
    "load",
    "main",
    "matrix",
    "names",
    "overview",
    "picks",
    "plots",
    "portions",
    "query",
    "ranges",
    "search",
    "source",
    "state",
    "table",
    "timeline",
    "zoom"
];

fn packed(bytes: &[u8]) -> io::Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(4));
    packer.write_all(bytes)?;
    Ok(BASE64.encode(packer.finish()?))
}

/// Everything from the profile is in base64, so no name can be taken for markup. `options` are those that have selected a part of the run.
pub fn page(selected: &Selected, options: &str) -> io::Result<String> {
    let parts = data::parts(selected, options)
        .into_iter()
        .map(|(name, bytes)| Ok((name.into(), packed(&bytes)?.into())));
    let parts = parts.collect::<io::Result<Map<_, _>>>()?;
    // An import map lets the modules stay as they are written, with no bundler.
    let imports = MODULES.map(|(name, text)| {
        (
            format!("page/{name}.js"),
            format!("data:text/javascript;base64,{}", BASE64.encode(text)).into(),
        )
    });
    Ok(include_str!("page.html")
        .replace("/* style */", include_str!("page.css"))
        .replace(r#"{"imports": {}}"#, &json!({"imports": Map::from_iter(imports)}).to_string())
        .replace(r#"{"parts": {}}"#, &json!({"parts": parts}).to_string()))
}
