/* Jobs that are killed, meet a failing disk, or are divided among processes, end with the bytes of an undisturbed run.
 * KILLS in the environment sets the number of kills for each job. */
#include "tests/support/fixture.h"

#define FAULT "LD_PRELOAD=$FAULTS INGOT_FAULT="
#define CALIBRATE "ingot-quantize --calibrate $SAMPLE -c 32 --chunks 4 --save-every 0 "

/* Each runs in an empty folder. The first `DIVISIBLE` write several files and do not calibrate. */
enum { DIVISIBLE = 6 };
static const char *const jobs[] = {
    "ingot-convert $TINY m.gguf --split-max-size 1M",
    "ingot-quantize --imatrix ../imatrix --split-max-tensors 5 $TINY m.gguf Q4_K_M",
    "ingot-quantize --imatrix ../imatrix --fold-scales --split-max-tensors 9 $TINY m.gguf Q4_0",
    "ingot-quantize --split-max-tensors 9 $TINY m Q3_K_S,Q8_0",
    "ingot-quantize $TINY m AMXINT4",
    "ingot-quantize --split-max-size 400K $TINY m W4A16",
    "ingot-quantize --imatrix ../imatrix $TINY m.gguf IQ2_XS",
    "ingot-quantize $TINY m AMXINT8",
    "ingot-quantize $TINY m GPTQ_INT4",
    "ingot-quantize $TINY m RAWINT4",
    "ingot-quantize $TINY m W8A16",
    "ingot-quantize $TINY m FP8",
    "ingot-quantize $TINY m MARLIN",
    CALIBRATE "../small m.gguf Q4_0",
    CALIBRATE "--memory 2G ../small m Q4_0,Q5_1",
    CALIBRATE "--fold-scales --target-bpw 6.5 ../small m.gguf",
    CALIBRATE "$TINY m AMXINT4",
};

static void prepare(void)
{
    save_model("small", MIXTRAL);
    expect_ok("ingot-imatrix -m $TINY -f $SAMPLE -c 64 --chunks 2 --no-ppl -o imatrix");
}

static long counted(const char *what)
{
    const char *at = strstr(last_stdout(), what);
    assert_non_null(at);
    return strtol(at + strlen(what), NULL, 10);
}

/* Leaves the job's output in "whole", and an empty folder "broken". */
static void run_whole(const char *job)
{
    expect_ok("rm -rf whole broken && mkdir whole broken && cd whole && " FAULT "count %s 2>&1", job);
}

static void expect_only_whole_files(void)
{
    expect_ok(
        "cd broken && for file in $(find . -type f ! -name '*.partial*'); do cmp $file ../whole/$file || exit; done");
}

/* Every other trial is killed a second time, while it resumes. */
TEST(a_killed_job_resumes_to_the_same_bytes)
{
    const char *wanted = getenv("KILLS");
    long kills = wanted ? strtol(wanted, NULL, 10) : 1;
    uint64_t seed = 8;
    int resumed = 0;
    prepare();
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        run_whole(jobs[i]);
        long changes = counted("changes=");
        for (long trial = 0; trial < kills; trial++) {
            expect(137, "", "rm -r broken && mkdir broken && cd broken && " FAULT "kill:%ld %s; exit $?",
                   1 + random_bits(&seed) % changes, jobs[i]);
            expect_only_whole_files();
            if (trial % 2)
                expect_ok("cd broken && " FAULT "kill:%u %s || true", 1 + random_bits(&seed) % 40, jobs[i]);
            expect_ok("diff -r whole broken >/dev/null || (cd broken && %s)", jobs[i]);
            resumed += last_printed("resuming");
            expect_ok("diff -r whole broken");
        }
    }
    assert_in_range(resumed, kills * (long)COUNT_OF(jobs) / 2, INT32_MAX);
}

TEST(a_kill_among_the_renames_loses_nothing)
{
    run_whole(jobs[0]);
    for (long changes = counted("changes="), back = 0; back < 10; back++) {
        expect(137, "", "rm -r broken && mkdir broken && cd broken && " FAULT "kill:%ld %s; exit $?", changes - back,
               jobs[0]);
        expect_only_whole_files();
        expect(0, "resuming", "cd broken && %s && diff -r . ../whole", jobs[0]);
    }
}

TEST(a_resumed_job_does_only_what_is_left)
{
    static const char *const each[] = {"ingot-quantize $TINY m.gguf Q4_K_M", CALIBRATE "../small m.gguf Q4_0"};
    prepare();
    for (size_t i = 0; i < COUNT_OF(each); i++) {
        run_whole(each[i]);
        long changes = counted("changes=");
        expect(137, "", "cd broken && " FAULT "kill:%ld %s; exit $?", changes * 7 / 8, each[i]);
        expect(0, i ? "goes on after layer" : "resuming",
               "cd broken && " FAULT "count %s -t 3 2>&1 && diff -r . ../whole", each[i]);
        assert_in_range(counted("changes="), 1, changes * 2 / 3);
    }
}

#define JOB "ingot-quantize ../source m.gguf Q4_K_M"

static long start_source(void)
{
    expect_ok("cp -r $TINY source");
    run_whole(JOB);
    return counted("changes=");
}

TEST(a_failing_disk_keeps_the_work)
{
    long changes = start_source(), reads = counted("reads=");
    expect(1, "No space left on device", "cd broken && " FAULT "full:%ld " JOB, changes / 2);
    assert_true(last_printed("the same command resumes"));
    expect(0, "resuming", "test ! -e broken/m.gguf && cd broken && " JOB " && diff -r . ../whole && rm m.gguf");
    expect(1, "Input/output error", "cd broken && " FAULT "bad:%ld " JOB, reads - 4);
    expect(0, "resuming", "test ! -e broken/m.gguf && cd broken && " JOB " && diff -r . ../whole");
}

TEST(free_space_is_checked_first)
{
    expect_refusal("but the disk has 0.1 MB free", FAULT "small:100000 ingot-quantize $TINY out.gguf Q8_0");
    expect_refusal("but the disk has 0.1 MB free", FAULT "small:100000 ingot-quantize $TINY out W4A16");
    expect_refusal("but the disk has", FAULT "small:100000 ingot-quantize --target-bpw 4 $TINY out.gguf");
}

TEST(work_is_not_taken_up_if_anything_changed)
{
    static const char *const changes[] = {
        /* The last weight changes, and the file keeps its size and its time. */
        "touch -r source/model.safetensors time && printf '\\100' | dd of=source/model.safetensors conv=notrunc bs=1 "
        "seek=$(($(stat -c %s source/model.safetensors) - 1)) && touch -r time source/model.safetensors",
        "sed -i s/1e-06/1e-05/ source/config.json",
    };
    long count = start_source();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        expect(137, "", "rm -f broken/* && cd broken && " FAULT "kill:%ld " JOB "; exit $?", count * 3 / 4);
        expect_ok("%s && cp whole/m.gguf before && cd whole && " JOB " --force && ! cmp m.gguf ../before", changes[i]);
        expect(0, "starting over", "cd broken && " JOB " && diff -r . ../whole");
    }
    expect(137, "", "rm broken/* && cd broken && " FAULT "kill:%ld " JOB " --pure; exit $?", count / 2);
    expect(0, "starting over", "cd broken && " JOB " && diff -r . ../whole");
}

TEST(damaged_work_is_done_again)
{
    long count = start_source();
    expect(137, "", "cd broken && " FAULT "kill:%ld " JOB "; exit $?", count - 8);
    expect_ok("cd broken && printf junk | dd of=m.gguf.partial conv=notrunc bs=1 seek=900000 && " JOB
              " && diff -r . ../whole");
}

TEST(a_source_that_changes_during_the_run_is_refused)
{
    start_source();
    expect(1, "changed while it was being read", "cd broken && " FAULT "touch:%ld " JOB, counted("reads=") - 4);
    expect_ok("rmdir broken");
}

TEST(shards_join_to_the_bytes_of_one_run)
{
    prepare();
    for (int i = 0; i < DIVISIBLE; i++) {
        int count = 2 + i % 3;
        run_whole(jobs[i]);
        expect(0, "--join", "cd broken && seq %d | xargs -P 3 -I{} %s --shard {}/%d", count, jobs[i], count);
        expect_ok("test -z \"$(find broken -type f ! -name '*.partial*')\" && cd broken && %s --join %d && diff -r . "
                  "../whole",
                  jobs[i], count);
    }
}

TEST(joining_names_the_shards_to_run_again)
{
    const char *job = "ingot-quantize --split-max-tensors 5 $TINY m.gguf Q4_0";
    run_whole(job);
    expect_ok("cd broken && %s --shard 1/4 && %s --shard 2/4 --pure && %s --shard 4/4", job, job, job);
    expect_ok("cd broken && printf junk | dd of=m-00001-of-00006.gguf.partial conv=notrunc bs=1 seek=90000");
    expect(1, "1/4: did not finish, or its files are damaged", "cd broken && %s --join 4", job);
    assert_true(last_printed("2/4: ran with another source, other options") && last_printed("3/4: has not run"));
    assert_false(last_printed("4/4"));
    expect_ok("cd broken && for i in 1 2 3; do %s --shard $i/4; done && %s --join 4 && diff -r . ../whole", job, job);

    expect_usage("calibration is sequential", "ingot-quantize --calibrate default --shard 1/2 $TINY out.gguf Q4_0");
    expect_usage("split it with --split-max-size", "ingot-quantize --shard 1/2 $TINY out.gguf Q4_0");
    expect_usage("is not I/N", "ingot-quantize --shard 0/2 $TINY out.gguf Q4_0");
    expect_usage("--join takes", "ingot-quantize --shard 1/2 --join 2 $TINY out.gguf Q4_0");
}

#define SCORE "ingot-perplexity -m q.gguf --reference $TINY -f $SAMPLE -c 64 --chunks 7 --json "

TEST(shards_of_a_text_give_the_result_of_the_whole)
{
    expect_ok("ingot-quantize $TINY q.gguf Q4_0 && " SCORE ">whole && for i in 1 3; do " SCORE
              "--scores s --shard $i/3; done");
    expect(1, "s-2-of-3: No such file", SCORE "--scores s --join 3");
    expect(1, "s-2-of-3: is damaged, or is from other",
           SCORE "--scores s --shard 2/3 --arithmetic exact; " SCORE "--scores s --join 3");
    expect_ok(SCORE "--scores s --shard 2/3 && " SCORE "--scores s --join 3 | cmp - whole");
    expect(3, "gate missed", SCORE "--scores s --join 3 --max-kld 0");
    expect(1, "7 chunks cannot be divided among 8", SCORE "--scores s --shard 1/8");
    expect_usage("need a text and --scores", SCORE "--shard 1/2");

    expect_ok("run='ingot-imatrix -m $TINY -f $SAMPLE -c 64 --chunks 7' && eval $run -o all && "
              "for i in 1 2 3; do eval $run --shard $i/3 -o part$i; done && ingot-imatrix --in-file part1,part2,part3 "
              "-o sum");
    expect_ok("ingot-imatrix --in-file all --show-statistics --json");
    json_t *whole = json_incref(last_json());
    expect_ok("ingot-imatrix --in-file sum --show-statistics --json");
    assert_int_equal(last_number("chunks"), 7);
    assert_true(json_equal(json_object_get(whole, "expert_counts"), json_object_get(last_json(), "expert_counts")));
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(whole, "statistics"), i, entry) {
        const json_t *other = json_array_get(json_object_get(last_json(), "statistics"), i);
        assert_float_equal(
            json_real_value(json_object_get(other, "sum")) / json_real_value(json_object_get(entry, "sum")), 1, 1e-5);
    }
    assert_true(i > 0);
    json_decref(whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_killed_job_resumes_to_the_same_bytes),
        scratch_test(a_kill_among_the_renames_loses_nothing),
        scratch_test(a_resumed_job_does_only_what_is_left),
        scratch_test(a_failing_disk_keeps_the_work),
        scratch_test(free_space_is_checked_first),
        scratch_test(work_is_not_taken_up_if_anything_changed),
        scratch_test(damaged_work_is_done_again),
        scratch_test(a_source_that_changes_during_the_run_is_refused),
        scratch_test(shards_join_to_the_bytes_of_one_run),
        scratch_test(joining_names_the_shards_to_run_again),
        scratch_test(shards_of_a_text_give_the_result_of_the_whole),
    };
    return cmocka_run_group_tests_name("resume", tests, NULL, NULL);
}
