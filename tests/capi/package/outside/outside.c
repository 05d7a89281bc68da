#include <gradfuse/jit.h>
#include <stdio.h>

int main(void) {
    static const char text[] = "gradfuse 1\ninput x: f32[2, 2]\noutput y = matmul(x, x) + 1\n";
    float x[] = {1, 2, 3, 4}, y[4];
    const int64_t shape[] = {2, 2};
    jit_tensor input = {x, JIT_F32, 2, shape, NULL}, output = {y, JIT_F32, 2, shape, NULL};
    jit_run_options options = {.size = sizeof options};
    jit_graph *graph = NULL;
    jit_program *program = NULL;
    if (jit_graph_parse(NULL, text, sizeof text - 1, "outside", &graph) ||
        jit_compile_graph(graph, NULL, &program) ||
        jit_program_run(program, &input, 1, &output, 1, &options)) {
        fprintf(stderr, "%s\n", jit_last_error());
        return 1;
    }
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    jit_program_release(program);
    jit_graph_release(graph);
    return 0;
}
