/* A result's checks, and where its error lies, for a terminal. */
#include "tools/gate.h"

#include <stdio.h>

static void print_layers(const json_t *result)
{
    const json_t *layer, *layers = json_object_get(result, "layers"), *suspect = json_object_get(result, "suspect");
    if (!layers)
        return;
    printf("\nRelative error on the first %.0f tokens: of the residual stream, and of each half given the reference's "
           "input\n"
           "Layer    Stream  Attention       FFN  Same experts\n",
           number_of(result, "traced_tokens"));
    FOR_EACH (layer, layers) {
        printf("%5zu %9.4f %10.4f %9.4f", layer_at, number_of(layer, "error"), number_of(layer, "attention_error"),
               number_of(layer, "ffn_error"));
        if (json_member(layer, "routing_agreement"))
            printf(" %12.1f%%", 100 * number_of(layer, "routing_agreement"));
        printf("\n");
    }
    printf("The largest error arises in the %s of layer %.0f\n", json_text(suspect, "part"),
           number_of(suspect, "layer"));
}

static void print_worst(const json_t *list)
{
    const json_t *entry;
    printf("%s", json_array_size(list) ? "\nThe weights furthest from the reference's:\n" : "");
    FOR_EACH (entry, list) {
        printf("%9.4f  %-7s %s", number_of(entry, "error"), json_text(entry, "type"), json_text(entry, "tensor"));
        if (json_member(entry, "expert"))
            printf(", expert %.0f", number_of(entry, "expert"));
        if (json_member(entry, "routed_tokens"))
            printf(" (%.0f tokens routed)", number_of(entry, "routed_tokens"));
        printf("\n");
    }
}

void print_checks(const struct session *session, const json_t *result)
{
    const json_t *check, *finding;
    FOR_EACH (check, json_object_get(result, "checks")) {
        const char *name = json_text(check, "name"), *detail = json_text(check, "detail");
        bool passed = is_set(check, "passed");
        if (session->json && !passed)
            report_note(&session->reporter, "gate missed: %s %s", name, detail);
        if (session->json)
            continue;
        printf("Gate %s: %s ", !passed ? "MISSED" : is_set(check, "skipped") ? "skipped" : "passed", name);
        print_text(span_of(detail), 0);
        FOR_EACH (finding, json_object_get(check, "findings")) {
            printf("\n  ");
            print_text(json_span(finding), 0);
        }
        printf("\n");
    }
    if (session->json || is_set(result, "passed"))
        return;
    print_layers(result);
    print_worst(json_object_get(result, "worst_weights"));
}
