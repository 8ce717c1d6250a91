//! Loops and their vectors on Arm.

use serde_json::json;

use crate::guest::{Cpu, Guest};
use crate::rig::{loop_at, marked_line};

#[test]
fn neon_and_sve_loops_are_told_from_scalar_ones() {
    let guest = Guest::with(
        Cpu::Signing,
        "build='-O3 -fno-math-errno src/loops.c -lm'
        $GCC $build -o gcc; $CLANG $build -o clang; $GCC $build -march=armv8.2-a+sve -o sve",
    );
    guest.boot("for name in gcc clang sve; do record $name -F 2000 ./$name 0.01; done");
    for (name, vector, bits) in [("gcc", "NEON", 128), ("clang", "NEON", 128), ("sve", "SVE", 512)]
    {
        let profile = guest.profile(name);
        let rows = profile.rows("--by loop");
        for (mark, expected) in [
            ("triad", json!([vector, bits, []])),
            ("inner", json!([vector, bits, []])),
            ("roots", json!([vector, bits, ["div", "sqrt"]])),
            ("recurrence", json!(["scalar", 0, []])),
        ] {
            let row = loop_at(&rows, "loops.c", mark);
            assert_eq!(
                json!([row["vector"], row["vector_bits"], row["marks"]]),
                expected,
                "{name}"
            );
            assert_eq!(row["last_line"], marked_line("loops.c", &format!("{mark}_end")), "{name}");
        }
        let shown = profile.show("annotate --asm --function roots");
        assert!(shown.contains(if name == "sve" { "fsqrt z" } else { "fsqrt v" }), "{shown}");
    }
}
