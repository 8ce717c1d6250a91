//! Shortening C++ and Rust names for places with little room.

/// Replaces the arguments of each template with an ellipsis, unless they are brief.
pub fn short_name(name: &str) -> String {
    const BRIEF: usize = 12;
    let (mut short, mut rest) = (String::new(), name);
    while let Some(open) = rest.find('<') {
        short.push_str(&rest[..=open]);
        rest = &rest[open + 1..];
        let before = short.trim_end_matches('<');
        // Rust's `<T as Trait>::method` opens with the part that matters.
        let opens_arguments = !before.is_empty() && !before.ends_with("operator");
        if let Some(close) = closing(rest).filter(|_| opens_arguments) {
            short.push_str(if close <= BRIEF { &rest[..close] } else { "…" });
            rest = &rest[close..];
        }
    }
    short + rest
}

/// The word by which source text calls a function: `sweep` for `Grid<int>::sweep<2>`.
pub fn bare_name(name: &str) -> &str {
    let (mut bare, mut rest) = ("", name);
    while !rest.is_empty() {
        let (head, tail) = rest.split_once('<').unwrap_or((rest, ""));
        bare = head.rsplit("::").next().filter(|last| !last.is_empty()).unwrap_or(bare);
        rest = closing(tail).map_or("", |close| &tail[close + 1..]);
    }
    bare
}

/// The position of the `>` that ends a list which has just been opened.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.char_indices().find_map(|(index, character)| {
        match character {
            '<' => depth += 1,
            '>' if !text[..index].ends_with('-') => depth -= 1,
            _ => {}
        }
        (depth == 0).then_some(index)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_has_no_scope_and_no_arguments() {
        for name in ["sweep", "a::sweep", "Grid<std::map<a, b> >::sweep<x::y>", "sweep<"] {
            assert_eq!(bare_name(name), "sweep");
        }
    }

    #[test]
    fn long_arguments_go_and_the_rest_stays() {
        let vector = "std::vector<double, std::allocator<double> >::operator[]";
        assert_eq!(short_name(vector), "std::vector<…>::operator[]");
        assert_eq!(short_name("operator<< <std::char_traits<char> >"), "operator<< <…>");
        assert_eq!(
            short_name("<Map<Iter<u64>, Closure> as Iterator>::next"),
            "<Map<…> as Iterator>::next"
        );
        for name in ["eval<1, 0, 1>", "Grid::operator<", "a<b", "operator->", "é<é>"] {
            assert_eq!(short_name(name), name);
        }
    }
}
