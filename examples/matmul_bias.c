// y = x w + b for any number of rows, built, compiled and run through the C API.
#include <gradfuse/jit.h>
#include <stdio.h>

int main(void) {
    float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, w[3][2] = {{1, 0}, {0, 1}, {1, 1}}, b[2] = {10, 20};
    float y[2][2];
    jit_tensor inputs[] = {{x, JIT_F32, 2, (int64_t[]){2, 3}, NULL},
                           {w, JIT_F32, 2, (int64_t[]){3, 2}, NULL},
                           {b, JIT_F32, 1, (int64_t[]){2}, NULL}};
    jit_tensor output = {y, JIT_F32, 2, (int64_t[]){2, 2}, NULL};

    jit_graph *graph = NULL;
    jit_value *operands[3], *result = NULL;
    jit_program *program = NULL;
    bool failed = jit_graph_create(NULL, &graph) ||
                  jit_graph_input(graph, "x", "f32[Rows, 3]", &operands[0]) ||
                  jit_graph_input(graph, "w", "f32[3, 2]", &operands[1]) ||
                  jit_graph_input(graph, "b", "f32[2]", &operands[2]) ||
                  jit_graph_apply(graph, "matmul($0, $1) + $2", operands, 3, &result) ||
                  jit_graph_output(graph, "y", result, NULL) ||
                  jit_compile_graph(graph, NULL, &program) ||
                  jit_program_run(program, inputs, 3, &output, 1, NULL);
    if (failed)
        (void)fprintf(stderr, "%s\n", jit_last_error());
    else
        printf("%g %g\n%g %g\n", y[0][0], y[0][1], y[1][0], y[1][1]); // 14 25, 20 31
    jit_program_release(program);
    jit_graph_release(graph);
    return failed;
}
