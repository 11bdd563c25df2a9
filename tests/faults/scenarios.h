/* Programs for a device of 48 MiB, as {action, slot, stream, amount}. */
#ifndef TESTS_FAULTS_SCENARIOS_H
#define TESTS_FAULTS_SCENARIOS_H

#include "program.h"

/* The holes are too small for slot 1, and the device for slot 7. */
static const step stitching[] = {
    {ALLOC, 0, 1, 0},  {ALLOC, 1, 1, 10}, {ALLOC, 2, 1, 10},    {ALLOC, 3, 1, 10},
    {PIN, 2, 0, 0},    {ALLOC, 4, 1, 10}, {SHARE, 3, 2, 0},     {FREE, 1, 0, 0},
    {FREE, 3, 0, 0},   {ALLOC, 1, 1, 20}, {FREE, 2, 0, 0},      {ALLOC, 7, 1, 40},
    {PIN, 0, 0, 0},    {ALLOC, 5, 2, 10}, {FREE, 1, 0, 0},      {ALLOC, 6, 1, 10},
    {RETIRE, 0, 2, 0}, {FREE, 5, 0, 0},   {CONFIGURE, 0, 0, 0}, {FREE, 4, 0, 0},
    {TRIM, 0, 0, 0},
};

static const step graphs[] = {
    {WORKSPACE, 0, 1, 3}, {WORKSPACE, 0, 1, 0}, {WORKSPACE, 0, 1, 6}, {ALLOC, 0, 1, 4},
    {CAPTURE, 0, 0, 0},   {ALLOC, 1, 3, 6},     {SHARE, 0, 2, 0},     {FREE, 0, 0, 0},
    {WORKSPACE, 0, 3, 0}, {WORKSPACE, 0, 3, 0}, {FREE, 1, 0, 0},      {ALLOC, 2, 3, 0},
    {TRIM, 0, 0, 0},      {CAPTURE, 0, 0, 0},   {WORKSPACE, 0, 1, 0}, {TRIM, 0, 0, 0},
    {END_GRAPH, 0, 0, 0}, {CAPTURE, 0, 0, 0},   {ALLOC, 1, 3, 4},     {CAPTURE, 0, 0, 0},
    {ALLOC, 7, 1, 48},    {END_GRAPH, 0, 0, 0}, {FREE, 2, 0, 0},      {TRIM, 0, 0, 0},
};

static const step layers[] = {
    {ROUTE, 0, 0, COUNTING},   {SCOPE, 0, 0, 0},       {ALLOC, 0, 1, 4},
    {THREAD_TAG, 0, 0, 1},     {ROUTE, 0, 0, LIMITED}, {ALLOC, 1, 1, 2},
    {ALLOC, 7, 1, 30},         {BLOCK_TAG, 0, 0, 2},   {ROUTE, 0, 0, FOREIGN},
    {ALLOC, 2, 2, 0},          {SCOPE, 1, 0, 0},       {OVERRIDE, 0, 0, 0},
    {ROUTE, 0, 0, FRONT_DOOR}, {ALLOC, 3, 1, 12},      {SHARE, 3, 2, 0},
    {OVERRIDE, 0, 0, 0},       {FREE, 3, 0, 0},        {FREE, 1, 0, 0},
    {SCOPE, 0, 0, 0},          {HOST_RESIZE, 0, 0, 0}, {HOST_RESIZE, 0, 0, 3},
    {HOST_RESIZE, 0, 0, 7},    {HOST_RESIZE, 0, 0, 2}, {ARENA, 0, 0, 0},
    {READ_TOTALS, 1, 0, 9},    {ARENA, 0, 1, 0},       {THREAD_TAG, 0, 0, 0},
    {TRIM, 0, 0, 0},
};

static const step recording[] = {
    {ALLOC, 0, 1, 4},  {SUBSCRIBE, 0, 0, 0}, {RECORD, 0, 0, 1}, {THREAD_TAG, 0, 0, 1},
    {ALLOC, 1, 1, 2},  {SHARE, 1, 2, 0},     {FREE, 1, 0, 0},   {RECORD, 0, 0, 0},
    {RECORD, 0, 0, 2}, {ALLOC, 2, 2, 0},     {TRIM, 0, 0, 0},   {ALLOC, 3, 1, 4},
    {ALLOC, 7, 1, 90}, {FREE, 0, 0, 0},      {RECORD, 0, 0, 0}, {TRIM, 0, 0, 0},
};

#endif
