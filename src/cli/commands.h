/* The commands, one file each. argv[0] is the command's name, and the result is the exit status. */
#ifndef TH_CLI_COMMANDS_H
#define TH_CLI_COMMANDS_H

enum {
    TH_EXIT_DONE = 0,
    TH_EXIT_FINDING = 1, /* out of memory, a leak, a failed check */
    TH_EXIT_BAD_INPUT = 2
};

int th_check_command(int argc, char **argv);
int th_doctor_command(int argc, char **argv);
int th_dry_run_command(int argc, char **argv);
int th_run_command(int argc, char **argv);
int th_replay_command(int argc, char **argv);
int th_report_command(int argc, char **argv);
int th_leaks_command(int argc, char **argv);
int th_diff_command(int argc, char **argv);
int th_export_command(int argc, char **argv);
int th_ps_command(int argc, char **argv);
int th_top_command(int argc, char **argv);
int th_metrics_command(int argc, char **argv);

#endif
