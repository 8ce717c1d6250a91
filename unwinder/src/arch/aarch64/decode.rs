//! What an A64 instruction does to the general registers and to the flow of control.
//!
//! The walk has to know which general registers an instruction writes, for every instruction.
//! Numerical kernels are mostly vector code, often of extensions that no decoder crate knows, and
//! Capstone only prints them. But the architecture sorts all instructions into a few groups, and
//! few vector instructions write a general register. So they are decoded here, by group.

use super::registers::{LR, SP};
use crate::arch::code::Code;

/// A register by DWARF number, or `None` for the zero register.
type Register = Option<u16>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Instruction {
    /// `to = from + amount`: also moves, and with the zero register, constants.
    Add {
        to: u16,
        from: Register,
        amount: i64,
    },
    /// `to = from + other`, or `from - other`.
    AddRegister {
        to: u16,
        from: u16,
        other: u16,
        subtracts: bool,
    },
    /// Replaces 16 bits of `to`.
    Insert {
        to: u16,
        bits: u16,
        shift: u32,
    },
    /// Loads the word at a fixed address.
    LoadLiteral {
        to: u16,
        address: u64,
    },
    Transfer(Transfer),
    /// Gives these registers values that are not followed.
    Overwrite([Register; 3]),
    /// Changes no general register, or only the signature in one.
    Other,
    Jump(u64),
    ConditionalJump(u64),
    JumpTo(u16),
    /// The target is `None` for a call through a register.
    Call(Option<u64>),
    Return(u16),
    Trap,
}

/// A load or store at a constant distance from a register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Transfer {
    pub is_load: bool,
    /// The general registers that move, to or from consecutive places.
    pub registers: [Register; 2],
    /// All 64 bits of each register move.
    pub is_whole: bool,
    pub base: u16,
    pub offset: i64,
    /// What is added to the base afterwards.
    pub step: i64,
}

impl Instruction {
    pub fn at(code: &mut Code, address: u64) -> Option<Self> {
        word_at(code, address).map(|word| Self::of(word, address))
    }

    pub fn of(word: u32, address: u64) -> Self {
        Word(word).decode(address)
    }

    pub fn changes_flow(&self) -> bool {
        use Instruction::*;
        matches!(self, Jump(_) | ConditionalJump(_) | JumpTo(_) | Call(_) | Return(_) | Trap)
    }

    pub fn writes(&self, register: u16) -> bool {
        match *self {
            Self::Add { to, .. }
            | Self::AddRegister { to, .. }
            | Self::Insert { to, .. }
            | Self::LoadLiteral { to, .. } => to == register,
            Self::Transfer(Transfer { is_load, registers, base, step, .. }) => {
                is_load && registers.contains(&Some(register)) || step != 0 && base == register
            }
            Self::Overwrite(registers) => registers.contains(&Some(register)),
            _ => false,
        }
    }
}

pub(super) fn word_at(code: &mut Code, address: u64) -> Option<u32> {
    let bytes = code.bytes_at(address, 4).first_chunk().filter(|_| address.is_multiple_of(4))?;
    Some(u32::from_le_bytes(*bytes))
}

fn overwrite(register: Register) -> Instruction {
    Instruction::Overwrite([register, None, None])
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bit(self, index: u32) -> bool {
        self.field(index, 1) == 1
    }

    fn field(self, lowest: u32, width: u32) -> u32 {
        self.0 >> lowest & ((1 << width) - 1)
    }

    fn signed(self, lowest: u32, width: u32) -> i64 {
        ((self.0 << (32 - lowest - width)) as i32 >> (32 - width)).into()
    }

    /// A register field in which 31 is the stack pointer.
    fn or_sp(self, lowest: u32) -> u16 {
        self.field(lowest, 5) as u16
    }

    /// A register field in which 31 is the zero register.
    fn or_zero(self, lowest: u32) -> Register {
        Some(self.or_sp(lowest)).filter(|&number| number != SP)
    }

    fn decode(self, address: u64) -> Instruction {
        match self.field(25, 4) {
            0b0000 if !self.bit(31) => Instruction::Trap,
            0b0010 => self.scalable_vector(),
            0b1000 | 0b1001 => self.with_immediate(address),
            0b1010 | 0b1011 => self.branch_or_system(address),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.load_or_store(address),
            0b0101 | 0b1101 => self.with_registers(),
            0b0111 | 0b1111 => self.floating_point(),
            _ => Instruction::Other,
        }
    }

    fn with_immediate(self, address: u64) -> Instruction {
        let constant = |amount| {
            let set = |to| Instruction::Add { to, from: None, amount };
            self.or_zero(0).map_or(Instruction::Other, set)
        };
        if self.is(0x1f00_0000, 0x1000_0000) {
            // adr and adrp. The latter counts in 4 KB whatever the size of a page.
            let distance = self.signed(5, 19) << 2 | i64::from(self.field(29, 2));
            let shift = if self.bit(31) { 12 } else { 0 };
            constant(((address >> shift) as i64).wrapping_add(distance) << shift)
        } else if self.is(0xbf80_0000, 0x9100_0000) {
            // add and sub
            let size = i64::from(self.field(10, 12)) << (12 * self.field(22, 1));
            let amount = if self.bit(30) { -size } else { size };
            Instruction::Add { to: self.or_sp(0), from: Some(self.or_sp(5)), amount }
        } else if self.is(0x7f80_0000, 0x5280_0000) {
            // movz
            constant(i64::from(self.field(5, 16)) << (16 * self.field(21, 2)))
        } else if let Some(to) = self.or_zero(0).filter(|_| self.is(0x7f80_0000, 0x7280_0000)) {
            // movk
            let (bits, shift) = (self.field(5, 16) as u16, 16 * self.field(21, 2));
            Instruction::Insert { to, bits, shift }
        } else if self.is(0x1f80_0000, 0x1200_0000) && self.field(29, 2) != 0b11 {
            // and, orr and eor, as in aligning the stack
            overwrite(Some(self.or_sp(0)))
        } else {
            overwrite(self.or_zero(0))
        }
    }

    fn with_registers(self) -> Instruction {
        let (to, other, subtracts) = (self.or_zero(0), self.or_zero(16), self.bit(30));
        let sum = |to: Register, from: Register| {
            Some(Instruction::AddRegister { to: to?, from: from?, other: other?, subtracts })
        };
        if let Some(to) = to.filter(|_| self.is(0xffe0_ffe0, 0xaa00_03e0)) {
            // mov
            Instruction::Add { to, from: other, amount: 0 }
        } else if self.is(0xbfe0_fc00, 0x8b00_0000) {
            // add and sub, with no shift
            sum(to, self.or_zero(5)).unwrap_or(overwrite(to))
        } else if self.is(0x3fe0_0000, 0x0b20_0000) {
            // add and sub in the form that can name the stack pointer
            let (to, is_plain) = (Some(self.or_sp(0)), self.is(0x8000_fc00, 0x8000_6000));
            sum(to, Some(self.or_sp(5))).filter(|_| is_plain).unwrap_or(overwrite(to))
        } else if self.is(0xffff_0000, 0xdac1_0000) || self.is(0x1fe0_0000, 0x1a40_0000) {
            // pac, aut and xpac; ccmp and ccmn
            Instruction::Other
        } else {
            overwrite(to)
        }
    }

    fn branch_or_system(self, address: u64) -> Instruction {
        let target = |lowest, width| address.wrapping_add_signed(4 * self.signed(lowest, width));
        match self.0 >> 24 {
            0x14..=0x17 => Instruction::Jump(target(0, 26)),
            0x94..=0x97 => Instruction::Call(Some(target(0, 26))),
            // b.cond, cbz and cbnz; tbz and tbnz
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Instruction::ConditionalJump(target(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Instruction::ConditionalJump(target(5, 14)),
            // br, blr and ret, each also in the forms that authenticate
            0xd6 | 0xd7 => match self.field(21, 3) {
                0 => Instruction::JumpTo(self.or_sp(5)),
                1 => Instruction::Call(None),
                2 => Instruction::Return(if self.bit(11) { LR } else { self.or_sp(5) }),
                _ => Instruction::Trap,
            },
            // svc
            0xd4 if self.is(0xffe0_001f, 0xd400_0001) => overwrite(Some(0)),
            // mrs; then hints, which include paciasp, autiasp and bti
            0xd5 if self.bit(21) => overwrite(self.or_zero(0)),
            0xd5 => Instruction::Other,
            _ => Instruction::Trap,
        }
    }

    fn load_or_store(self, address: u64) -> Instruction {
        let (is_vector, size, base) = (self.bit(26), self.field(30, 2), self.or_sp(5));
        let general = |lowest| self.or_zero(lowest).filter(|_| !is_vector);
        // The low bit of an indexing mode says that the base moves, and mode 1 that it moves last.
        let transfer = |is_load, registers, is_whole, amount, mode| {
            let (offset, step) = (amount * i64::from(mode != 1), amount * i64::from(mode & 1));
            Instruction::Transfer(Transfer { is_load, registers, is_whole, base, offset, step })
        };
        match self.field(28, 2) {
            // ldp and stp
            0b10 => {
                let scale = if is_vector { 4 << size } else { 4 << (size >> 1) };
                let (registers, amount) = ([general(0), general(10)], self.signed(15, 7) * scale);
                transfer(self.bit(22), registers, size == 0b10, amount, self.field(23, 2))
            }
            // ldr and str
            0b11 => {
                let is_prefetch = size == 0b11 && self.field(22, 2) == 0b10;
                let (is_load, is_whole) = (self.field(22, 2) != 0, size == 0b11);
                let registers = [general(0).filter(|_| !is_prefetch), None];
                if self.bit(24) {
                    transfer(is_load, registers, is_whole, i64::from(self.field(10, 12) << size), 0)
                } else if !self.bit(21) {
                    transfer(is_load, registers, is_whole, self.signed(12, 9), self.field(10, 2))
                } else if self.field(10, 2) == 0b10 {
                    // At a distance that a register gives.
                    overwrite(registers[0].filter(|_| is_load))
                } else {
                    // Atomics, and ldraa, which can move its base.
                    Instruction::Overwrite([general(0), self.bit(11).then_some(base), None])
                }
            }
            0b01 => match general(0) {
                Some(to) if self.is(0xff00_0000, 0x5800_0000) => {
                    let address = address.wrapping_add_signed(4 * self.signed(5, 19));
                    Instruction::LoadLiteral { to, address }
                }
                register => overwrite(register.filter(|_| !self.is(0xff00_0000, 0xd800_0000))),
            },
            // ld1, st1 and the like
            _ if is_vector => overwrite(self.bit(23).then_some(base)),
            // Exclusive and ordered accesses, which set unused fields to 31.
            _ => {
                let loaded = |lowest| general(lowest).filter(|_| self.bit(22));
                Instruction::Overwrite([loaded(0), loaded(10), general(16)])
            }
        }
    }

    fn floating_point(self) -> Instruction {
        let converts = self.is(0x5f20_fc00, 0x1e20_0000) || self.is(0x5f20_0000, 0x1e00_0000);
        // scvtf, ucvtf and one direction of fmov only read their general register.
        let to_general = converts && !matches!(self.field(16, 3), 0b010 | 0b011 | 0b111);
        let is_umov_or_smov = self.is(0xbfe0_ec00, 0x0e00_2c00);
        overwrite(self.or_zero(0).filter(|_| to_general || is_umov_or_smov))
    }

    fn scalable_vector(self) -> Instruction {
        const TO_GENERAL: [(u32, u32); 5] = [
            (0xffff_f000, 0x04bf_5000), // rdvl
            (0xff20_e000, 0x0420_e000), // cnt, inc and dec of elements
            (0xff3f_c000, 0x2520_8000), // cntp
            (0xff38_f800, 0x2528_8800), // incp and decp
            (0xff2e_e000, 0x0520_a000), // last and clast
        ];
        if self.is(0xffa0_f000, 0x0420_5000) {
            // addvl and addpl
            return overwrite(Some(self.or_sp(0)));
        }
        let to_general = TO_GENERAL.iter().any(|&(mask, pattern)| self.is(mask, pattern));
        overwrite(self.or_zero(0).filter(|_| to_general))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registers_that_an_instruction_writes_are_known() {
        let cases: &[(u32, &str, &[u16])] = &[
            (0xf100_103f, "cmp x1, #4", &[]),
            (0xf240_0c3f, "tst x1, #15", &[]),
            (0x927a_e43f, "and sp, x1, #-64", &[SP]),
            (0xcb22_6fff, "sub sp, sp, x2, lsl #3", &[SP]),
            (0xfa42_1024, "ccmp x1, x2, #4, ne", &[]),
            (0x9b02_0c3e, "madd x30, x1, x2, x3", &[30]),
            (0xd53b_d053, "mrs x19, tpidr_el0", &[19]),
            (0xd503_233f, "paciasp", &[]),
            (0xdac1_03fe, "pacia x30, sp", &[]),
            (0x6dbc_27e8, "stp d8, d9, [sp, #-64]!", &[SP]),
            (0xacc1_783d, "ldp q29, q30, [x1], #32", &[1]),
            (0x2940_783d, "ldp w29, w30, [x1]", &[29, 30]),
            (0x3dc0_043e, "ldr q30, [x1, #16]", &[]),
            (0xf862_683e, "ldr x30, [x1, x2]", &[30]),
            (0xf822_683e, "str x30, [x1, x2]", &[]),
            (0xb880_4433, "ldrsw x19, [x1], #4", &[1, 19]),
            (0xf980_2033, "prfm pstl2strm, [x1, #64]", &[]),
            (0x4cc2_7e7e, "ld1 {v30.2d}, [x19], x2", &[19]),
            (0xc813_fc3e, "stlxr w19, x30, [x1]", &[19]),
            (0xf821_005e, "ldadd x1, x30, [x2]", &[30]),
            (0x4e61_cc1e, "fmla v30.2d, v0.2d, v1.2d", &[]),
            (0x9e67_003e, "fmov d30, x1", &[]),
            (0x9e66_003e, "fmov x30, d1", &[30]),
            (0x9e62_003e, "scvtf d30, x1", &[]),
            (0x9e58_f83e, "fcvtzs x30, d1, #2", &[30]),
            (0x0e0c_3c3e, "umov w30, v1.s[1]", &[30]),
            (0x4e08_0c3e, "dup v30.2d, x1", &[]),
            (0xa5e0_a03e, "ld1d z30.d, p0/z, [x1]", &[]),
            (0x04f0_c3fe, "incd z30.d", &[]),
            (0x04f0_e3fe, "incd x30", &[30]),
            (0x04bf_503e, "rdvl x30, #1", &[30]),
            (0x25e0_803e, "cntp x30, p0, p1.d", &[30]),
            (0x25ec_881e, "incp x30, p0.d", &[30]),
            (0x05e1_a03e, "lastb x30, p0, z1.d", &[30]),
            (0x043f_57ff, "addvl sp, sp, #-1", &[SP]),
        ];
        for &(word, text, expected) in cases {
            let instruction = Word(word).decode(0);
            let written: Vec<u16> = (0..32).filter(|&number| instruction.writes(number)).collect();
            assert_eq!(written, expected, "{text}");
            assert!(!instruction.changes_flow(), "{text}");
        }
    }

    #[test]
    fn branches_give_their_targets() {
        for (word, text, expected) in [
            (0x17ff_fffe, "b .-8", Instruction::Jump(0xf8)),
            (0x9400_0002, "bl .+8", Instruction::Call(Some(0x108))),
            (0x54ff_ffc1, "b.ne .-8", Instruction::ConditionalJump(0xf8)),
            (0x3500_0041, "cbnz w1, .+8", Instruction::ConditionalJump(0x108)),
            (0xb647_ffc1, "tbz x1, #40, .-8", Instruction::ConditionalJump(0xf8)),
            (0xd61f_087f, "braaz x3", Instruction::JumpTo(3)),
            (0xd73f_0c7f, "blrab x3, sp", Instruction::Call(None)),
            (0xd65f_01e0, "ret x15", Instruction::Return(15)),
            (0xd65f_0fff, "retab", Instruction::Return(LR)),
            (0xd420_7d00, "brk #1000", Instruction::Trap),
            (0x0000_0000, "udf #0", Instruction::Trap),
        ] {
            assert_eq!(Word(word).decode(0x100), expected, "{text}");
        }
    }
}
