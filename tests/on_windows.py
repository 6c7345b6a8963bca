"""Which tests `scripts/test windows` runs when it is given no file. They have to fit into ten minutes of Wine."""

FILES = (
    "windows",
    "system",
    "wire",
    "workspace",
    "agent/test_api.py",
    "agent/test_delivery.py",
    "cli/test_completion.py",
    "cli/test_mesh.py",
    "features/claims",
    "features/endpoints",
    "features/search",
    "feedback",
    "machines/test_backup.py",
    "runs/test_commands.py",
    "tools/test_mcp.py",
    "tools/test_sdk.py",
    "views/test_web.py::test_the_link_works_once_and_only_the_dashboards_own_pages_get_in",
)

# The tests in those files that are skipped, each with what it needs. One that opens a terminal skips itself.
NEEDS_POSIX = {
    "test_a_backup_of_a_running_mesh_comes_back_with_its_mail_history_and_machines": "network namespaces",
    "test_a_cancelled_read_clears_nothing_and_concurrent_reads_share_nothing": "SIGSTOP",
    "test_a_failed_run_tells_the_operator_and_is_retried_from_its_failed_step": "sh",
    "test_a_frozen_predecessor_swallows_no_mail": "SIGSTOP",
    "test_a_holder_that_was_cut_off_steps_aside_when_it_returns": "SIGSTOP",
    "test_a_notice_that_is_too_long_can_be_caught_or_corrected_without_repeating_a_step": "sh",
    "test_a_second_writer_is_stopped_once_and_a_claim_lapses_with_its_holder": "a symbolic link",
    "test_a_suspended_connector_keeps_its_name_and_its_mail": "SIGSTOP",
    "test_a_worktree_of_a_bare_repository_is_its_own_project": "a git that can clone, unlike the one built for Wine",
    "test_an_installed_stub_completes_in_a_real_bash_and_runs_no_file_name": "bash",
    "test_the_catalog_is_managed_from_the_command_line_with_no_mesh": "cp as its editor",
    "test_up_is_idempotent_and_down_keeps_the_data_under_an_awkward_home": "quotes in a folder's name",
}
