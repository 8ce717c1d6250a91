//! The parts of an indexed image that never change. The walk and the readers share them, so that both
//! follow the same rules.

use std::sync::{Arc, PoisonError, RwLock, Weak};

use rustc_hash::FxHashMap;

use super::go::GoRuntime;
use crate::arch::native;
use crate::cfi::{CallFrameInfo, Row};
use crate::rule::{Correction, Rule};
use crate::{ElfFile, ImageId};

pub(super) struct Tables {
    pub elf: Arc<ElfFile>,
    pub cfi: CallFrameInfo,
    go: GoRuntime,
}

/// What an image's tables say about the frame at one address.
pub(super) enum Description {
    Row(Row),
    /// The tables are known to be wrong or silent here, and this rule is right.
    Corrected(Rule),
    /// The row is known to be wrong here.
    Stale,
    Damaged,
    Absent,
}

impl Tables {
    pub fn read(elf: Arc<ElfFile>) -> Self {
        Self { cfi: CallFrameInfo::read(&elf), go: GoRuntime::of(&elf), elf }
    }

    pub fn describe(&self, address: u64) -> Description {
        let row = self.cfi.row(address);
        let readable = row.as_ref().and_then(|row| row.as_ref().ok());
        let of_go = readable.and_then(|row| self.go.correction(&self.elf, address, &row.rule));
        match (of_go.or_else(|| native::correction(&self.elf, address, readable)), row) {
            (Some(Correction::Known(rule)), _) => Description::Corrected(rule),
            (Some(Correction::Stale), _) => Description::Stale,
            (None, Some(Ok(row))) => Description::Row(row),
            (None, Some(Err(_))) => Description::Damaged,
            (None, None) => Description::Absent,
        }
    }
}

/// The images that an unwinder has indexed, for use on other threads.
#[derive(Clone, Default)]
pub(super) struct SharedTables(Arc<RwLock<FxHashMap<ImageId, Option<Weak<Tables>>>>>);

impl SharedTables {
    pub fn set(&self, image: ImageId, tables: Option<&Arc<Tables>>) {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        match tables {
            Some(tables) => all.insert(image, Some(Arc::downgrade(tables))),
            None => all.remove(&image),
        };
    }

    pub fn note_without_file(&self, image: ImageId) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(image, None);
    }

    /// `None` for an image that has not been indexed, and `Some(None)` for one without a file.
    pub fn get(&self, image: ImageId) -> Option<Option<Arc<Tables>>> {
        let all = self.0.read().ok()?;
        all.get(&image)?.as_ref().map_or(Some(None), |tables| tables.upgrade().map(Some))
    }
}
