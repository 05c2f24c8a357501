/* dlsym(). The real one decides RTLD_NEXT and RTLD_DEFAULT by its return address, so it must be
 * reached by a jump, which C can't promise. In C this would be:
 *
 *     void *entry = virtual_dlsym_substitute(handle, name, return_address);
 *     return entry ? entry : virtual_real_dlsym()(handle, name); */
    .text
    .globl dlsym
    .type dlsym, %function
    .p2align 4
dlsym:
    .cfi_startproc
#ifdef __aarch64__
    hint 34 /* bti c */
    stp x29, x30, [sp, -32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    stp x0, x1, [sp, 16]
    mov x2, x30
    bl virtual_dlsym_substitute
    cbnz x0, 1f
    bl virtual_real_dlsym
    mov x16, x0
    ldp x0, x1, [sp, 16]
    .cfi_remember_state
    ldp x29, x30, [sp], 32
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    br x16
1:  .cfi_restore_state
    ldp x29, x30, [sp], 32
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
#else
    endbr64
    sub $24, %rsp
    .cfi_def_cfa_offset 32
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov 24(%rsp), %rdx
    call virtual_dlsym_substitute
    test %rax, %rax
    jnz 1f
    call virtual_real_dlsym
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    .cfi_remember_state
    add $24, %rsp
    .cfi_def_cfa_offset 8
    jmp *%rax
1:  .cfi_restore_state
    add $24, %rsp
    .cfi_def_cfa_offset 8
    ret
#endif
    .cfi_endproc
    .size dlsym, . - dlsym

    .section .note.GNU-stack, "", %progbits
