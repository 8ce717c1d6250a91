//! One self-contained page. `script/` has its modules, and `data` what they draw.

mod columns;
mod data;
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

const MODULES: [(&str, &str); 15] = modules![
    "balance", "controls", "dom", "flame", "format", "load", "main", "overview", "plots",
    "portions", "query", "source", "state", "table", "timeline"
];

fn packed(bytes: &[u8]) -> io::Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(4));
    packer.write_all(bytes)?;
    Ok(BASE64.encode(packer.finish()?))
}

/// Everything from the profile is in base64, so no name can be taken for markup.
pub fn page(selected: &Selected) -> io::Result<String> {
    let parts = data::parts(selected)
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
