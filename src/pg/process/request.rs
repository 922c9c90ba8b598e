//! A worker that takes one request from a backend, and sends one reply.

use std::ptr::null_mut;

use pgrx::pg_sys;
use pgrx::pg_sys::shm_mq_result::SHM_MQ_SUCCESS;

use super::backend::Assignment;
use super::worker::{Worker, WorkerGroup, no_worker_slot};
use crate::pg::raise;

/// The segment holds a queue of this size in each direction.
const QUEUE: usize = 16 * 1024;

/// # Safety
/// `queue` is attached, with this process as its sender.
unsafe fn send(queue: *mut pg_sys::shm_mq_handle, message: &str) {
    // SAFETY: as the caller promises. If the other side has gone, nobody needs the message.
    unsafe { pg_sys::shm_mq_send(queue, message.len(), message.as_ptr().cast(), false, true) };
}

/// # Safety
/// `queue` is attached, with this process as its receiver.
unsafe fn receive(queue: *mut pg_sys::shm_mq_handle) -> Option<String> {
    let (mut length, mut bytes) = (0, null_mut());
    // SAFETY: as the caller promises. The message is copied before the next call.
    unsafe {
        (pg_sys::shm_mq_receive(queue, &mut length, &mut bytes, false) == SHM_MQ_SUCCESS)
            .then(|| String::from_utf8_lossy(std::slice::from_raw_parts(bytes.cast(), length)).into_owned())
    }
}

impl Worker<'_> {
    /// Starts the worker and waits for its reply. A cancel ends the worker too. `None` if it ended without replying.
    pub fn request(&self, assignment: Assignment, request: &str) -> Option<String> {
        // SAFETY: both queues lie within the segment, which is detached below or by the abort.
        unsafe {
            let segment = pg_sys::dsm_create(2 * QUEUE, 0);
            let start = pg_sys::dsm_segment_address(segment);
            let [requests, replies] = [0, QUEUE].map(|at| pg_sys::shm_mq_create(start.byte_add(at), QUEUE));
            pg_sys::shm_mq_set_sender(requests, pg_sys::MyProc);
            pg_sys::shm_mq_set_receiver(replies, pg_sys::MyProc);
            let mut description = self.describe(assignment);
            description.bgw_main_arg = pg_sys::dsm_segment_handle(segment).into();
            let group = WorkerGroup::register(description, 1);
            let &[handle] = group.0.as_slice() else { raise(no_worker_slot()) };
            send(pg_sys::shm_mq_attach(requests, segment, handle), request);
            let reply = receive(pg_sys::shm_mq_attach(replies, segment, handle));
            pg_sys::WaitForBackgroundWorkerShutdown(handle);
            pg_sys::dsm_detach(segment);
            reply
        }
    }
}

/// For a worker that [`Worker::request`] has started, outside any transaction.
pub fn serve_request(reply_to: impl FnOnce(&str) -> String) {
    // SAFETY: the segment, if the caller still has it, is as `request` set it up. It lasts until we exit.
    unsafe {
        let segment = pg_sys::dsm_attach((*pg_sys::MyBgworkerEntry).bgw_main_arg.value() as pg_sys::dsm_handle);
        if segment.is_null() {
            return;
        }
        let start = pg_sys::dsm_segment_address(segment);
        let [requests, replies] = [0, QUEUE].map(|at| start.byte_add(at).cast::<pg_sys::shm_mq>());
        pg_sys::shm_mq_set_receiver(requests, pg_sys::MyProc);
        pg_sys::shm_mq_set_sender(replies, pg_sys::MyProc);
        let [requests, replies] = [requests, replies].map(|queue| pg_sys::shm_mq_attach(queue, segment, null_mut()));
        if let Some(request) = receive(requests) {
            send(replies, &reply_to(&request));
        }
    }
}
