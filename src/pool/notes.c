#include "pool/state.h"

void th_notes_open(th_pool *pool) {
    (void)pool;
}
void th_notes_configure(th_pool *pool) {
    (void)pool;
}
void th_notes_close(th_pool *pool) {
    (void)pool;
}
void th_note_handed_out(th_pool *pool, th_block *block) {
    (void)pool, (void)block;
}
void th_note_freed(th_pool *pool, const th_block *block, bool becomes_pending) {
    (void)pool, (void)block, (void)becomes_pending;
}
void th_note_reusable(th_pool *pool, const th_block *block) {
    (void)pool, (void)block;
}
void th_note_segment(th_pool *pool, th_size_class size_class, bool is_added) {
    (void)pool, (void)size_class, (void)is_added;
}
