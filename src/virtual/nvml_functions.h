/* NVML's functions that find a GPU or ask about one. Those that change a GPU's settings, or manage
 * MIG and vGPU, are left out: NVML does not know our handles, and refuses them as invalid. So no
 * program changes the real GPU through a virtual one. */
#ifndef TUTTI_VIRTUAL_NVML_FUNCTIONS_H
#define TUTTI_VIRTUAL_NVML_FUNCTIONS_H

#include "virtual/rules.h"

#define VIRTUAL_NVML_FUNCTIONS(X)                                                                \
    X(nvmlDeviceGetCount, virtual_nvml_count)                                                    \
    X(nvmlDeviceGetCount_v2, virtual_nvml_count)                                                 \
    X(nvmlDeviceGetHandleByIndex, virtual_nvml_by_index)                                         \
    X(nvmlDeviceGetHandleByIndex_v2, virtual_nvml_by_index)                                      \
    X(nvmlDeviceGetHandleByUUID, virtual_nvml_by_uuid)                                           \
    X(nvmlDeviceGetHandleByUUIDV, virtual_nvml_by_any_uuid)                                      \
    X(nvmlDeviceGetHandleByPciBusId, virtual_nvml_by_bus_id)                                     \
    X(nvmlDeviceGetHandleByPciBusId_v2, virtual_nvml_by_bus_id)                                  \
    X(nvmlDeviceGetHandleBySerial, virtual_nvml_by_serial)                                       \
    X(nvmlSystemGetTopologyGpuSet, virtual_nvml_get_near_cpu)                                    \
    X(nvmlDeviceGetIndex, virtual_nvml_get_index, NVML_DEVICE(0))                                \
    X(nvmlDeviceGetMinorNumber, virtual_nvml_get_index, NVML_DEVICE(0))                          \
    X(nvmlDeviceGetUUID, virtual_nvml_get_uuid, NVML_DEVICE(0))                                  \
    X(nvmlDeviceGetPciInfo, virtual_nvml_get_pci_v1, NVML_DEVICE(0))                             \
    X(nvmlDeviceGetPciInfo_v2, virtual_nvml_get_pci_v1, NVML_DEVICE(0))                          \
    X(nvmlDeviceGetPciInfo_v3, virtual_nvml_get_pci, NVML_DEVICE(0))                             \
    X(nvmlDeviceGetPciInfoExt, virtual_nvml_get_extended_pci, NVML_DEVICE(0))                    \
    X(nvmlDeviceGetMemoryInfo, virtual_nvml_get_memory, NVML_DEVICE(0))                          \
    X(nvmlDeviceGetMemoryInfo_v2, virtual_nvml_get_memory_v2, NVML_DEVICE(0))                    \
    X(nvmlDeviceGetComputeRunningProcesses, virtual_nvml_get_processes_v1, NVML_DEVICE(0))       \
    X(nvmlDeviceGetComputeRunningProcesses_v2, virtual_nvml_get_processes, NVML_DEVICE(0))       \
    X(nvmlDeviceGetComputeRunningProcesses_v3, virtual_nvml_get_processes, NVML_DEVICE(0))       \
    X(nvmlDeviceGetGraphicsRunningProcesses, virtual_nvml_get_no_processes, NVML_DEVICE(0))      \
    X(nvmlDeviceGetGraphicsRunningProcesses_v2, virtual_nvml_get_no_processes, NVML_DEVICE(0))   \
    X(nvmlDeviceGetGraphicsRunningProcesses_v3, virtual_nvml_get_no_processes, NVML_DEVICE(0))   \
    X(nvmlDeviceGetMPSComputeRunningProcesses, virtual_nvml_get_no_processes, NVML_DEVICE(0))    \
    X(nvmlDeviceGetMPSComputeRunningProcesses_v2, virtual_nvml_get_no_processes, NVML_DEVICE(0)) \
    X(nvmlDeviceGetMPSComputeRunningProcesses_v3, virtual_nvml_get_no_processes, NVML_DEVICE(0)) \
    X(nvmlDeviceGetFieldValues, virtual_nvml_get_fields, NVML_DEVICE(0))                         \
    X(nvmlDeviceGetP2PStatus, virtual_nvml_get_peer_status, NVML_DEVICE(0), NVML_DEVICE(1))      \
    X(nvmlDeviceGetTopologyCommonAncestor, virtual_nvml_get_common_ancestor, NVML_DEVICE(0),     \
      NVML_DEVICE(1))                                                                            \
    X(nvmlDeviceGetTopologyNearestGpus, virtual_nvml_get_nearest, NVML_DEVICE(0))                \
    X(nvmlDeviceOnSameBoard, virtual_nvml_on_same_board, NVML_DEVICE(0), NVML_DEVICE(1))         \
    X(nvmlDeviceGetGpuFabricInfo, virtual_nvml_get_fabric, NVML_DEVICE(0))                       \
    X(nvmlDeviceGetGpuFabricInfoV, virtual_nvml_get_versioned_fabric, NVML_DEVICE(0))            \
    X(nvmlDeviceGetGpuFabricInfo_v4, virtual_nvml_refuse)                                        \
    X(nvmlDeviceGetGpuFabricInfo_v5, virtual_nvml_refuse)                                        \
    X(nvmlDeviceGetNvLinkState, virtual_nvml_refuse)                                             \
    X(nvmlDeviceGetNvLinkVersion, virtual_nvml_refuse)                                           \
    X(nvmlDeviceGetNvLinkCapability, virtual_nvml_refuse)                                        \
    X(nvmlDeviceGetNvLinkInfo, virtual_nvml_refuse)                                              \
    X(nvmlDeviceGetNvLinkInfo_v3, virtual_nvml_refuse)                                           \
    X(nvmlDeviceGetNvLinkErrorCounter, virtual_nvml_refuse)                                      \
    X(nvmlDeviceGetNvLinkRemoteDeviceType, virtual_nvml_refuse)                                  \
    X(nvmlDeviceGetNvLinkRemotePciInfo, virtual_nvml_refuse)                                     \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2, virtual_nvml_refuse)                                  \
    X(nvmlDeviceGetNvLinkUtilizationControl, virtual_nvml_refuse)                                \
    X(nvmlDeviceGetNvLinkUtilizationCounter, virtual_nvml_refuse)                                \
    VIRTUAL_NVML_CARD_FUNCTIONS(X)

/* Questions that the card answers for all its GPUs. */
#define CARD(X, name) X(nvmlDevice##name, virtual_forward, NVML_DEVICE(0))
#define VIRTUAL_NVML_CARD_FUNCTIONS(X)          \
    CARD(X, GetAttributes)                      \
    CARD(X, GetAttributes_v2)                   \
    CARD(X, GetName)                            \
    CARD(X, GetBrand)                           \
    CARD(X, GetSerial)                          \
    CARD(X, GetModuleId)                        \
    CARD(X, GetC2cModeInfoV)                    \
    CARD(X, GetMemoryAffinity)                  \
    CARD(X, GetCpuAffinityWithinScope)          \
    CARD(X, GetCpuAffinity)                     \
    CARD(X, SetCpuAffinity)                     \
    CARD(X, ClearCpuAffinity)                   \
    CARD(X, GetNumaNodeId)                      \
    CARD(X, GetAddressingMode)                  \
    CARD(X, GetRepairStatus)                    \
    CARD(X, GetBoardPartNumber)                 \
    CARD(X, GetInforomVersion)                  \
    CARD(X, GetInforomImageVersion)             \
    CARD(X, GetDisplayMode)                     \
    CARD(X, GetDisplayActive)                   \
    CARD(X, GetPersistenceMode)                 \
    CARD(X, GetMaxPcieLinkGeneration)           \
    CARD(X, GetGpuMaxPcieLinkGeneration)        \
    CARD(X, GetMaxPcieLinkWidth)                \
    CARD(X, GetCurrPcieLinkGeneration)          \
    CARD(X, GetCurrPcieLinkWidth)               \
    CARD(X, GetPcieThroughput)                  \
    CARD(X, GetPcieReplayCounter)               \
    CARD(X, GetPcieLinkMaxSpeed)                \
    CARD(X, GetPcieSpeed)                       \
    CARD(X, GetClockInfo)                       \
    CARD(X, GetMaxClockInfo)                    \
    CARD(X, GetApplicationsClock)               \
    CARD(X, GetDefaultApplicationsClock)        \
    CARD(X, GetClock)                           \
    CARD(X, GetMaxCustomerBoostClock)           \
    CARD(X, GetSupportedMemoryClocks)           \
    CARD(X, GetSupportedGraphicsClocks)         \
    CARD(X, GetAutoBoostedClocksEnabled)        \
    CARD(X, GetClockOffsets)                    \
    CARD(X, GetCurrentClockFreqs)               \
    CARD(X, GetMinMaxClockOfPState)             \
    CARD(X, GetAdaptiveClockInfoStatus)         \
    CARD(X, GetCurrentClocksEventReasons)       \
    CARD(X, GetCurrentClocksThrottleReasons)    \
    CARD(X, GetSupportedClocksEventReasons)     \
    CARD(X, GetSupportedClocksThrottleReasons)  \
    CARD(X, GetFanSpeed)                        \
    CARD(X, GetFanSpeed_v2)                     \
    CARD(X, GetFanSpeedRPM)                     \
    CARD(X, GetTargetFanSpeed)                  \
    CARD(X, GetMinMaxFanSpeed)                  \
    CARD(X, GetNumFans)                         \
    CARD(X, GetTemperature)                     \
    CARD(X, GetTemperatureV)                    \
    CARD(X, GetTemperatureThreshold)            \
    CARD(X, GetMarginTemperature)               \
    CARD(X, GetThermalSettings)                 \
    CARD(X, GetPerformanceState)                \
    CARD(X, GetPerformanceModes)                \
    CARD(X, GetSupportedPerformanceStates)      \
    CARD(X, GetDynamicPstatesInfo)              \
    CARD(X, GetPowerState)                      \
    CARD(X, GetPowerSource)                     \
    CARD(X, GetPowerManagementMode)             \
    CARD(X, GetPowerManagementLimit)            \
    CARD(X, GetPowerManagementLimitConstraints) \
    CARD(X, GetPowerManagementDefaultLimit)     \
    CARD(X, GetPowerUsage)                      \
    CARD(X, GetTotalEnergyConsumption)          \
    CARD(X, GetEnforcedPowerLimit)              \
    CARD(X, GetViolationStatus)                 \
    CARD(X, GetGpuOperationMode)                \
    CARD(X, GetComputeMode)                     \
    CARD(X, GetCudaComputeCapability)           \
    CARD(X, GetArchitecture)                    \
    CARD(X, GetNumGpuCores)                     \
    CARD(X, GetMemoryBusWidth)                  \
    CARD(X, GetBAR1MemoryInfo)                  \
    CARD(X, GetBusType)                         \
    CARD(X, GetIrqNum)                          \
    CARD(X, GetBoardId)                         \
    CARD(X, GetMultiGpuBoard)                   \
    CARD(X, GetBridgeChipInfo)                  \
    CARD(X, GetEccMode)                         \
    CARD(X, GetDefaultEccMode)                  \
    CARD(X, GetTotalEccErrors)                  \
    CARD(X, GetDetailedEccErrors)               \
    CARD(X, GetMemoryErrorCounter)              \
    CARD(X, GetSramEccErrorStatus)              \
    CARD(X, GetRetiredPages)                    \
    CARD(X, GetRetiredPages_v2)                 \
    CARD(X, GetRetiredPagesPendingStatus)       \
    CARD(X, GetRemappedRows)                    \
    CARD(X, GetRowRemapperHistogram)            \
    CARD(X, GetUtilizationRates)                \
    CARD(X, GetEncoderUtilization)              \
    CARD(X, GetEncoderCapacity)                 \
    CARD(X, GetEncoderStats)                    \
    CARD(X, GetEncoderSessions)                 \
    CARD(X, GetDecoderUtilization)              \
    CARD(X, GetJpgUtilization)                  \
    CARD(X, GetOfaUtilization)                  \
    CARD(X, GetFBCStats)                        \
    CARD(X, GetFBCSessions)                     \
    CARD(X, GetSamples)                         \
    CARD(X, GetProcessUtilization)              \
    CARD(X, GetProcessesUtilizationInfo)        \
    CARD(X, GetAccountingMode)                  \
    CARD(X, GetAccountingStats)                 \
    CARD(X, GetAccountingPids)                  \
    CARD(X, GetAccountingBufferSize)            \
    CARD(X, GetDriverModel)                     \
    CARD(X, GetDriverModel_v2)                  \
    CARD(X, GetVbiosVersion)                    \
    CARD(X, GetGspFirmwareVersion)              \
    CARD(X, GetGspFirmwareMode)                 \
    CARD(X, GetAPIRestriction)                  \
    CARD(X, GetPlatformInfo)                    \
    CARD(X, GetCapabilities)                    \
    CARD(X, GetVirtualizationMode)              \
    CARD(X, GetMigMode)                         \
    CARD(X, GetMaxMigDeviceCount)               \
    CARD(X, IsMigDeviceHandle)                  \
    CARD(X, GetSupportedEventTypes)             \
    CARD(X, RegisterEvents)

#endif
