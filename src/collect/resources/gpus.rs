//! The use and the memory of NVIDIA's GPUs, where their driver's library, NVML, is installed. Its calls
//! can take seconds, so they run on a thread of their own.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use rustc_hash::FxHashMap;

use crate::collect::aggregator::Measurements;
use crate::collect::clock::Clock;
use crate::collect::tasks::Tasks;
use crate::model::Quantity;

/// The driver averages the use over a sixth of a second, or longer.
const PAUSE: Duration = Duration::from_millis(200);

struct Reading {
    time: u64,
    index: u32,
    model: String,
    /// The percentage of the time in which any kernel ran.
    percent: Option<u32>,
    /// The bytes that are used, and all of them.
    memory: Option<(u64, u64)>,
    /// Each process on the device, with its bytes there.
    processes: Vec<(i32, u64)>,
}

/// The readings, and at most one complaint.
pub struct Gpus(Receiver<Result<Reading, String>>);

/// Some devices have no answer to some questions, such as a partitioned one for its use.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{FailedToLoadSymbol, InsufficientSize, NoPermission, NotFound, NotSupported};
    match answer {
        Err(
            NotSupported | NoPermission | NotFound | InsufficientSize(_) | FailedToLoadSymbol(_),
        ) => Ok(None),
        other => other.map(Some),
    }
}

fn read(index: u32, device: &Device, time: u64) -> Result<Reading, NvmlError> {
    let processes = optional(device.running_compute_processes())?.into_iter().flatten();
    let processes = processes.map(|own| match own.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => (own.pid as i32, bytes),
        UsedGpuMemory::Unavailable => (own.pid as i32, 0),
    });
    Ok(Reading {
        time,
        index,
        model: optional(device.name())?.unwrap_or_default(),
        percent: optional(device.utilization_rates())?.map(|rates| rates.gpu.min(100)),
        memory: optional(device.memory_info())?.map(|memory| (memory.used, memory.total)),
        processes: processes.collect(),
    })
}

/// A device that fails is given up, and the others go on. Returns when nobody listens.
fn watch(readings: &Sender<Result<Reading, String>>, clock: &Clock) -> Result<(), NvmlError> {
    let nvml = match Nvml::init() {
        Err(NvmlError::LibloadingError(_)) => return Ok(()),
        other => other?,
    };
    let mut indices: Vec<_> = (0..nvml.device_count()?).collect();
    let (mut is_heard, mut has_complained) = (true, false);
    while is_heard && !indices.is_empty() {
        indices.retain(|&index| {
            // A batch system forbids the devices of other jobs.
            let device = optional(nvml.device_by_index(index)).transpose();
            let Some(reading) = device.map(|device| read(index, &device?, clock.unix_now())) else {
                return false;
            };
            let is_sound = reading.is_ok();
            if is_sound || !std::mem::replace(&mut has_complained, true) {
                let complaint =
                    |error| format!("GPU {index} was no longer measured once NVML said: {error}.");
                is_heard = readings.send(reading.map_err(complaint)).is_ok();
            }
            is_sound
        });
        thread::sleep(PAUSE);
    }
    Ok(())
}

impl Gpus {
    pub fn start(clock: Clock) -> Self {
        let (readings, incoming) = mpsc::channel();
        let complaint = |error| Err(format!("GPUs were not measured, since NVML said: {error}."));
        let work =
            move || watch(&readings, &clock).or_else(|error| readings.send(complaint(error))).ok();
        thread::Builder::new().spawn(work).ok();
        Self(incoming)
    }

    /// Returns a warning, if there is one.
    pub fn update(&self, tasks: &Tasks, measurements: &mut Measurements) -> Option<String> {
        for reading in self.0.try_iter() {
            let Reading { time, index, model, percent, memory, processes } = match reading {
                Ok(reading) => reading,
                Err(warning) => return Some(warning),
            };
            let (labels, mut ranks) =
                ([("device", &*index.to_string()), ("model", &model)], FxHashMap::default());
            for (pid, bytes) in processes {
                tasks
                    .threads
                    .get(&pid)
                    .inspect(|own| *ranks.entry(&own.record.rank).or_default() += bytes);
            }
            let of_device = [
                (Quantity::GpuUse, percent.map(u64::from)),
                (Quantity::GpuMemory, memory.map(|own| own.0)),
                (Quantity::GpuCapacity, memory.map(|own| own.1)),
            ];
            let of_device = of_device
                .into_iter()
                .filter_map(|(quantity, level)| Some((quantity, None, level?)));
            let of_ranks =
                ranks.into_iter().map(|(rank, bytes)| (Quantity::GpuMemory, Some(rank), bytes));
            for (quantity, rank, level) in of_device.chain(of_ranks) {
                let id = measurements.labelled_id(quantity, &labels);
                measurements.follow(id, rank, time, level);
            }
        }
        None
    }
}
