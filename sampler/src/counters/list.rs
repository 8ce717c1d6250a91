//! Lists of event names, and the named sets that stand for several.

/// This is far more than any CPU can count usefully, even by multiplexing.
const NAME_LIMIT: usize = 32;
const LONGEST_NAME: usize = 200;

/// Each set's name and members. Of members joined by `|`, the first that can be counted is taken.
pub const SETS: [(&str, &[&str]); 4] = [
    ("ipc", &["PAPI_TOT_CYC", "PAPI_TOT_INS"]),
    ("cache", &["PAPI_TOT_INS", "PAPI_L1_DCM", "PAPI_L2_TCM|PAPI_L2_DCM", "PAPI_L3_TCM"]),
    ("flops", &["PAPI_FP_OPS|PAPI_DP_OPS"]),
    ("branch", &["PAPI_TOT_INS", "PAPI_BR_INS", "PAPI_BR_MSP"]),
];

/// Splits at commas, except those of `pmu/a=1,b=2/`. Spaces, empty items and repeats are dropped.
pub fn split_event_list(text: &str) -> Result<Vec<String>, String> {
    let (mut names, mut is_inside) = (Vec::<String>::new(), false);
    let items = text.split(|character| {
        is_inside ^= character == '/';
        character == ',' && !is_inside
    });
    for name in items.map(str::trim).filter(|name| !name.is_empty()) {
        if name.len() > LONGEST_NAME {
            return Err(format!("an event's name has at most {LONGEST_NAME} characters"));
        }
        if !names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            names.push(name.into());
        }
        if names.len() > NAME_LIMIT {
            return Err(format!("at most {NAME_LIMIT} events can be counted in one run"));
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_slashes_stay() {
        let names = split_event_list(" cycles ,, cpu/event=0x3c, umask=1/u,CYCLES,r01c2,\r\n");
        assert_eq!(names.unwrap(), ["cycles", "cpu/event=0x3c, umask=1/u", "r01c2"]);
    }

    #[test]
    fn an_endless_list_is_refused() {
        let list: String = (0..100_000).map(|number| format!("r{number},")).collect();
        assert!(split_event_list(&list).unwrap_err().contains("at most 32"));
    }
}
