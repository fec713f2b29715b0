"""A pytest plug-in that skips, on Windows, the tests that use what it lacks. Each has its reason here."""

import sys

import pytest

_KILL = "kills a process by SIGKILL; test_workers_everywhere kills a worker on Windows"
_STATUS = "expects the exit status of SIGKILL"
_LINKS = "makes symbolic links, which need a privilege on Windows"
_PADDED = "LMDB pads its file to the size of its map there"
_LIMITS = "sets a limit by setrlimit"
_MAPPED = "Windows refuses to cut a file that is mapped"
_CTIME = "hides a change by restoring the modification time; st_ctime, which would show it, is the creation time there"
_LANES = "needs a custom reader's lanes in workers, which need fork; test_paddleocr_windows has the one lane"
#: A file's name, or a test's. A file that is named is not even imported.
REASONS = {
    "test_lifetime.py": "reads /proc and signals process groups; test_workers_everywhere kills a parent on Windows",
    "test_a_terminal_gets_a_progress_bar": "needs a pseudo-terminal",
    "test_each_lane_has_a_process_and_its_own_chance_after_its_first_item": _LANES,
    "test_lanes_of_unequal_length_are_merged_in_turn": _LANES,
    "test_params_and_calls_follow_the_protocol": _LANES,
    "test_a_state_from_another_number_of_lanes_is_refused": _LANES,
    "test_lanes_resume_from_any_batch": "its reader shuffles in place, and only a fork gives each pass a fresh copy",
    "test_a_killed_worker_changes_nothing": _LANES,
    "test_an_item_that_always_kills_is_an_error": _LANES,
    "test_a_pinned_chain_continues_from_its_stored_state[paddleocr_custom_reader]": "its state is of several lanes",
    "test_ray.py": "the ray backend is not supported on Windows",
    "test_trainers.py": "starts its ranks by fork",
    "test_a_killed_run_leaves_only_whole_samples": "intercepts os.pwrite",
    "test_a_worker_that_dies_while_it_decodes_holds_nobody_up": _KILL,
    "test_a_dead_worker_is_replaced_and_an_exception_keeps_its_type": _KILL,
    "test_a_sample_that_kills_its_worker_is_named": _KILL,
    "test_a_killed_write_leaves_nothing_that_looks_complete": _STATUS,
    "test_a_set_that_is_killed_while_it_is_published_is_no_mixture_and_can_be_restored": _STATUS,
    "test_killed_it_ends_as_the_unbroken_run": "reads /proc, and expects the status of SIGKILL",
    "test_balance_reads_no_image_to_learn_the_classes": _LINKS,
    "test_a_tree_is_read_in_order_or_in_turns": _LINKS,
    "test_links_are_followed_but_not_round_in_circles": _LINKS,
    "test_mypy_accepts_the_examples": _LINKS,
    "test_a_read_only_folder_is_read": "uses POSIX permissions and unshare",
    "test_a_full_disk_blames_no_sample_and_leaves_nothing": "writes to /dev/full, by a patch that only a fork inherits",
    "test_a_full_disk_costs_none_of_max_gb": "intercepts os.pwrite",
    "test_a_file_that_shrinks_under_a_reader_is_an_error": _MAPPED,
    **{
        f"test_a_file_that_is_copied_over_is_refused_and_then_read_anew[{kind}-{keep_times}]": _MAPPED
        for kind in ("tfrecord", "tar", "mindrecord", "lmdb")
        for keep_times in (False, True)
    },
    "test_a_large_file_is_compared_in_parts_and_a_touch_draws_a_warning": _CTIME,
    "test_the_installed_demo_runs_beside_the_users_own_modules": "needs pip, which is not installed under Wine",
    "test_a_file_may_end_before_its_free_pages": _PADDED,
    "test_a_cut_database_and_an_empty_folder_are_explained": _PADDED,
    "test_random_damage_gives_only_reader_errors[lmdb]": "deletes a file that a kept exception still holds open",
    "test_more_shards_than_descriptors": _LIMITS,
    "test_a_full_disk_keeps_the_old_data": _LIMITS,
}


class _SkippedFile(pytest.Module):
    def collect(self):
        pytest.skip(f"{self.path.name} on Windows: {REASONS[self.path.name]}", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    if sys.platform == "win32" and module_path.name in REASONS:
        return _SkippedFile.from_parent(parent, path=module_path)
    return None


def pytest_collection_modifyitems(items):
    for item in items if sys.platform == "win32" else ():
        if reason := REASONS.get(item.name) or REASONS.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=f"on Windows: {reason}"))
