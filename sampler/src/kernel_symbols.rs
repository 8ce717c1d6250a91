//! Names for kernel addresses, from `/proc/kallsyms`.

/// The running kernel's functions, by address.
#[derive(Debug, Default)]
pub struct KernelSymbols {
    names: String,
    /// Address, then where the name starts in `names` and its length.
    functions: Vec<(u64, u32, u16)>,
}

impl KernelSymbols {
    /// Reads the symbols. There are none where the addresses are hidden from this user.
    pub fn read() -> Self {
        Self::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    fn parse(kallsyms: &str) -> Self {
        let mut symbols = Self::default();
        for line in kallsyms.lines() {
            let mut words = line.split_ascii_whitespace();
            if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
                (words.next(), words.next(), words.next())
                && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
            {
                symbols.functions.push((address, symbols.names.len() as u32, name.len() as u16));
                symbols.names.push_str(name);
            }
        }
        symbols.functions.sort_unstable();
        symbols
    }

    /// The function that holds `address`.
    pub fn name(&self, address: u64) -> Option<&str> {
        let index = self.functions.partition_point(|function| function.0 <= address);
        let (_, start, length) = self.functions[index.checked_sub(1)?];
        self.names.get(start as usize..start as usize + usize::from(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_from_functions_with_visible_addresses() {
        let symbols = KernelSymbols::parse("ff20 t second\t[module]\nff10 T first\nff18 D data\n");
        assert_eq!(symbols.name(0xff1f), Some("first"));
        assert_eq!(symbols.name(0xff20), Some("second"));
        assert_eq!(symbols.name(0xff00), None);
        assert_eq!(KernelSymbols::parse("0000 T hidden\n").name(0xff10), None);
    }
}
